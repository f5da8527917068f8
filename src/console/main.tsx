import { QueryClientProvider } from '@tanstack/react-query';
import { createRoot } from 'react-dom/client';
import { Router } from 'wouter';
import { CONSOLE_PATH } from '../api/console-paths.js';
import { App } from './app.js';
import { queries } from './data.js';
import { useRawLocation, useRawSearch } from './location.js';
import { followLink } from './sign-in.js';
import { applyTheme } from './ui/theme.js';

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
