/** What a guest answers to `hello`. It has a file of its own, so that the guest can import it without zod. */
export const PROTOCOL_VERSION = 3;
