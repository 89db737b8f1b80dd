import { Decoder, encode } from '@msgpack/msgpack'
import { isFields, keyText, toValue, ValueCounter } from '../value.js'
import type { Codec } from './codec.js'

/** For each first byte from 0xc0 to 0xdf: the size of the length field that follows, and of any fixed content. */
const LENGTH_BYTES = [0, 0, 0, 0, 1, 2, 4, 1, 2, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 4, 2, 4, 2, 4]
const FIXED_BYTES = [0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17, 0, 0, 0, 0, 0, 0, 0]

/**
 * Adds up the sizes that arrays and maps announce. The library allocates each array before it reads any item, so a
 * few kilobytes of nested headers would otherwise take gigabytes.
 */
function checkAnnouncedSizes(bytes: Buffer): void {
  const counter = new ValueCounter()
  for (let at = 0, awaited = 1; awaited > 0; awaited--) {
    const first = bytes[at++]
    const lengthBytes = LENGTH_BYTES[first - 0xc0] ?? 0
    if (at + lengthBytes > bytes.length) throw new Error('it ends too early')
    const length = lengthBytes === 0 ? 0 : bytes.readUIntBE(at, lengthBytes)
    at += lengthBytes + (FIXED_BYTES[first - 0xc0] ?? 0)
    let items = 0
    if (first >= 0x80 && first <= 0x9f) items = (first & 0x0f) * (first <= 0x8f ? 2 : 1)
    else if (first >= 0xdc && first <= 0xdf) items = length * (first >= 0xde ? 2 : 1)
    else at += first >= 0xa0 && first <= 0xbf ? first & 0x1f : length
    counter.add(0, items)
    awaited += items
  }
}

const decoder = new Decoder({ useBigInt64: true, mapKeyConverter: (key) => keyText(key) })

/** With `useBigInt64`, the library writes an integer beyond 32 bits as a float unless it is a bigint. */
function withBigIntegers(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withBigIntegers)
  if (isFields(value))
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, withBigIntegers(item)]))
  if (typeof value === 'bigint' && (value >= 2n ** 64n || value < -(2n ** 63n)))
    throw new Error(`${value} does not fit in 64 bits`)
  return Number.isSafeInteger(value) && Math.abs(value as number) >= 2 ** 31 ? BigInt(value as number) : value
}

export const msgpack: Codec = {
  decode(bytes) {
    checkAnnouncedSizes(bytes)
    return toValue(decoder.decode(bytes))
  },
  encode: (value) => encode(withBigIntegers(value), { useBigInt64: true }),
}
