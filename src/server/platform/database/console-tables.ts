export interface ConsoleTables {
  /** A link until it is used. Then it has the other two hashes, and a later expiry. */
  sign_ins: {
    id: string;
    key_id: string;
    link_hash: string;
    token_hash: string | null;
    cookie_hash: string | null;
    expires_at: number;
  };
}
