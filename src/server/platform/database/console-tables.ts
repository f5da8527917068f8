export interface ConsoleTables {
  /** A row starts as a one-time link. Using the link fills in the cookie's and the token's hashes, and extends the expiry. */
  sign_ins: {
    id: string;
    key_id: string;
    link_hash: string;
    token_hash: string | null;
    cookie_hash: string | null;
    expires_at: number;
  };
}
