import type { IncomingMessage } from 'node:http';
import { SandpenError } from '../../../api/errors.js';
import type { Caller } from '../../platform/calls.js';
import { type Core, isPrivate } from '../../platform/core.js';
import { isFromOwnUser } from '../../platform/net/peer.js';

const LOCAL_HOST = /^(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?$/i;
const FROM_A_PAGE = /^(origin|referer|sec-fetch-site)$/;
const FORWARDED = /^(forwarded|via|x-forwarded(-.*)?|x-original-.*|.*-(real|client|connecting)-ip)$/;

export type AdmitKeyless = (request: IncomingMessage) => Promise<Caller>;

/** Lets the server's own user, on its own machine, use terminals with no key, as the default org. */
export function createKeyless({ settings, ports }: Pick<Core, 'settings' | 'ports'>, owner: Caller): AdmitKeyless {
  async function refusalOf({ headers, socket }: IncomingMessage): Promise<string | undefined> {
    if (!isPrivate(settings) && socket.localPort !== ports[1])
      return 'a public server needs one, except on its --dispatch-port';
    const names = Object.keys(headers);
    if (!LOCAL_HOST.test(headers.host ?? '')) return 'its Host is not localhost';
    if (names.some((name) => FROM_A_PAGE.test(name))) return 'it comes from a browser';
    if (names.some((name) => FORWARDED.test(name))) return 'it was forwarded';
    return (await isFromOwnUser(socket)) ? undefined : "it is not from the server's own user";
  }

  return async (request) => {
    const refusal = await refusalOf(request);
    if (!refusal) return { ...owner, scopes: ['terminals:write'] };
    const hint = 'Send one as `Authorization: Bearer KEY`: sandpen key create --scope terminals:write';
    throw new SandpenError('unauthorized', `The request has no key, and ${refusal}.`, hint);
  };
}
