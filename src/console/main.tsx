import { QueryClientProvider } from '@tanstack/react-query';
import { createRoot } from 'react-dom/client';
import { Router } from 'wouter';
import { navigate, usePathname, useSearch } from 'wouter/use-browser-location';
import { CONSOLE_PATH } from '../api/console-paths.js';
import { App } from './app.js';
import { queries } from './data.js';
import { followLink } from './sign-in.js';
import { applyTheme } from './ui/theme.js';

/**
 * wouter runs `decodeURI` over the path and the query before they are parsed, so a name that holds `%20` would be
 * decoded twice. Escaping each `%` cancels that, and the views get the URL as it is.
 */
const shielded = (text: string) => text.replaceAll('%', '%25');

const useRawLocation = (): [string, typeof navigate] => [shielded(usePathname()), navigate];
const useRawSearch = (): string => shielded(useSearch());

applyTheme();
const linkProblem = await followLink();
// Another tab has signed in or out.
addEventListener('storage', () => queries.invalidateQueries());

createRoot(document.getElementById('root') as HTMLElement).render(
  <QueryClientProvider client={queries}>
    <Router base={CONSOLE_PATH} hook={useRawLocation} searchHook={useRawSearch}>
      <App linkProblem={linkProblem} />
    </Router>
  </QueryClientProvider>,
);
