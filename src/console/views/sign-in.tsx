import { queries } from '../data.js';
import logo from '../logo.svg';
import { signInWithKey } from '../sign-in.js';
import { type Answers, Field, Form } from '../ui/form.js';
import { Snippet } from '../ui/snippet.js';
import { Problem, Warning } from '../ui/states.js';

async function signIn({ exact }: Answers): Promise<void> {
  await signInWithKey(exact('key'));
  // Drop the cached data, so that the next person to sign in cannot see it.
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
