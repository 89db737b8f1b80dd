import type { Value } from '../value.js'

/** One format, both ways. Each function throws an Error that says what is wrong with its input. */
export interface Codec {
  decode(bytes: Buffer): Value
  /** Takes what `parseJson` returns. */
  encode(value: unknown): Uint8Array
}
