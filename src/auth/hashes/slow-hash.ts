/** One run of a slow hash, as it is sent to a thread. */
export type SlowHash = { salt: Uint8Array; length: number } & (
  | { algorithm: 'scrypt'; ln: number; r: number; p: number }
  | { algorithm: 'pbkdf2'; digest: string; rounds: number }
  | { algorithm: 'argon2id'; memoryKiB: number; rounds: number; lanes: number }
  | { algorithm: 'bcrypt'; logRounds: number }
)

export interface HashRequest {
  hash: SlowHash
  password: Uint8Array
}

/** The most memory that one hash may ask for. */
export const MAX_HASH_BYTES = 256 * 2 ** 20
