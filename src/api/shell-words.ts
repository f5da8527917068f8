/** The text as one word of a shell, always in quotes. */
export const singleQuote = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;

/** The text as one word of a shell, in quotes only if it needs them. */
export const shellQuote = (text: string): string => (/^[\w@%+=:,./-]+$/.test(text) ? text : singleQuote(text));
