import { CONSOLE_PATH, CONSOLE_SIGN_IN_PATH } from '../api/console-paths.js';
import { ignore } from '../api/errors.js';
import { send } from '../sdk/browser/http.js';
import { Sandpen } from '../sdk/client.js';
import { queries, token } from './data.js';
import logo from './logo.svg';
import { counted } from './text.js';
import { confirmed } from './ui/dialog.js';
import { type Answers, Field, Form } from './ui/form.js';
import { Problem, Snippet, Warning } from './ui/states.js';
import { boxesWithCells, setCells } from './views/notebook/cells.js';

const signInUrl = new URL(CONSOLE_SIGN_IN_PATH, location.origin);

async function redeem(link: string): Promise<void> {
  const body = JSON.stringify({ code: new URL(link).hash.slice(1) });
  const reply = await send(signInUrl, { method: 'POST', headers: { 'content-type': 'application/json' }, body });
  token.keep((await reply.json<{ token: string }>()).token);
}

/** Signs in, if this page was opened by a link. Returns what went wrong, if anything did. */
export async function followLink(): Promise<unknown> {
  const { href, pathname, hash } = location;
  if (pathname !== CONSOLE_SIGN_IN_PATH) return undefined;
  history.replaceState(null, '', `${CONSOLE_PATH}/`);
  return hash ? redeem(href).catch((problem: unknown) => problem) : undefined;
}

/** The key is used for this one request, and is kept nowhere. */
async function signInWithKey(apiKey: string): Promise<void> {
  await redeem((await new Sandpen({ apiKey }).console.link()).link);
}

function mayDeleteCells(boxes: string[]): Promise<boolean> {
  const why = `This browser keeps your notebook cells for ${counted(boxes.length, 'box', 'boxes')}. Signing out deletes them. To keep them, download them first.`;
  return confirmed({ title: 'Sign out, and delete your cells?', why, verb: 'Sign out', tone: 'danger' });
}

export async function signOut(): Promise<void> {
  const boxes = boxesWithCells();
  if (boxes.length > 0 && !(await mayDeleteCells(boxes))) return;
  // This comes first, so that it is done even if the server is away.
  for (const box of boxes) setCells(box, []);
  await send(signInUrl, { method: 'DELETE', headers: { authorization: `Bearer ${token.read()}` } }).catch(
    ignore('unauthorized'),
  );
  token.forget();
  sessionStorage.clear();
  location.assign(`${CONSOLE_PATH}/`);
}

async function signIn({ exact }: Answers): Promise<void> {
  await signInWithKey(exact('key'));
  await queries.resetQueries();
}

export function SignIn({ problem }: { problem: unknown }) {
  return (
    <main className="alone">
      <img src={logo} alt="" />
      <h1>Sign in to Sandpen</h1>
      <div className="card card-body">
        {problem ? <Problem error={problem} /> : null}
        <p>Run this where you use the CLI, and open the link that it prints.</p>
        <Snippet text="sandpen console" />
        <p className="or">or</p>
        {!isSecureContext && (
          <Warning>This connection has no TLS, so others on the network could read the key.</Warning>
        )}
        <Form verb="Sign in" submit={signIn}>
          <Field
            label="API key"
            name="key"
            type="password"
            placeholder="sp_…"
            required
            help="The browser does not keep it."
          />
        </Form>
      </div>
    </main>
  );
}
