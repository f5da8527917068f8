import { navigate, usePathname, useSearch } from 'wouter/use-browser-location';

/**
 * wouter runs `decodeURI` over the path and the query before they are parsed, so a name that holds `%20` would be
 * decoded twice. Escaping each `%` cancels that, and the views get the URL as it is.
 */
const shielded = (text: string) => text.replaceAll('%', '%25');

export const useRawLocation = (): [string, typeof navigate] => [shielded(usePathname()), navigate];
export const useRawSearch = (): string => shielded(useSearch());
