/** Where the server has the console. The page and the server agree on these, and nothing else needs to. */
export const CONSOLE_PATH = '/console';
/** A link leads here, with its code in the fragment. The page then posts the code to the same path. */
export const CONSOLE_SIGN_IN_PATH = `${CONSOLE_PATH}/sign-in`;
/** The frame in which the notebook shows a box's HTML. */
export const CONSOLE_OUTPUT_PATH = `${CONSOLE_PATH}/output-frame`;
/** Answers a sign-in with its `DraftsSecret`. */
export const CONSOLE_DRAFTS_PATH = `${CONSOLE_PATH}/drafts-secret`;

/** What the browser encrypts a key's drafts with: 32 bytes, in base64url. */
export interface DraftsSecret {
  key_id: string;
  secret: string;
}

/** Added to a ticket's link as `frame`: `open` shows the app in a frame, and `renew` only replaces its cookie. */
export type FrameStep = 'open' | 'renew';
