import { unzipSync } from 'node:zlib'
import { MAX_BYTES } from '../value.js'

const MAX_EXPANSION = 200
const ALWAYS_ALLOWED_BYTES = 256 * 1024

/** No valid text begins like this. */
export const isGzip = (bytes: Buffer): boolean => bytes[0] === 0x1f && bytes[1] === 0x8b && bytes[2] === 8

/** Takes gzip or zlib. It stops at the limit, so a bomb is never expanded. */
export function expand(bytes: Uint8Array): Buffer {
  const maxOutputLength = Math.min(MAX_BYTES, Math.max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * bytes.length))
  try {
    return unzipSync(bytes, { maxOutputLength })
  } catch (error) {
    if (error instanceof RangeError) throw new Error(`it expands to more than ${maxOutputLength} bytes`)
    throw error
  }
}
