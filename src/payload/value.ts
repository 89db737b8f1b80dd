/** What every format decodes to. Integers beyond 2^53 are decimal strings, and bytes are base64. */
export type Value = string | number | boolean | null | Value[] | Fields
export type Fields = { [name: string]: Value }

/** The limits on one payload, so that a hostile one costs little. */
export const MAX_BYTES = 4 * 2 ** 20
export const MAX_DEPTH = 64
export const MAX_VALUES = 250_000

export const isFields = (value: unknown): value is Fields =>
  typeof value === 'object' && value !== null && !Array.isArray(value)

export const bufferOf = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength)

/** Counts the values of one payload as a decoder meets them, and throws past a limit. */
export class ValueCounter {
  private count = 0

  add(depth: number, values = 1): void {
    if (depth > MAX_DEPTH) throw new Error(`it is nested more than ${MAX_DEPTH} deep`)
    this.count += values
    if (this.count > MAX_VALUES) throw new Error(`it has more than ${MAX_VALUES} values`)
  }
}

/** A plain assignment to `__proto__` would change the object's prototype. */
export function setField(fields: Fields, name: string, value: Value): void {
  if (name !== '__proto__') fields[name] = value
  else Object.defineProperty(fields, name, { value, enumerable: true, writable: true, configurable: true })
}

export const integerValue = (integer: bigint): number | string =>
  Number.isSafeInteger(Number(integer)) ? Number(integer) : integer.toString()

/** JSON has no NaN or Infinity, so they become text. */
export const doubleValue = (number: number): number | string => (Number.isFinite(number) ? number : String(number))

/** The shortest decimal that is the same 32-bit float: 21.3 rather than 21.299999237060547. */
export function floatValue(float: number): number | string {
  for (let digits = 6; digits <= 9; digits++) {
    const short = Number(float.toPrecision(digits))
    if (Math.fround(short) === float) return doubleValue(short)
  }
  return doubleValue(float)
}

/** Converts what a library or a plugin returns. Throws past the limits. */
export function toValue(given: unknown, counter = new ValueCounter(), depth = 0): Value {
  counter.add(depth)
  if (typeof given === 'string' || typeof given === 'boolean') return given
  if (typeof given === 'number') return doubleValue(given)
  if (typeof given === 'bigint') return integerValue(given)
  if (typeof given !== 'object' || given === null) return null
  if (Array.isArray(given)) return given.map((item) => toValue(item, counter, depth + 1))
  if (given instanceof Uint8Array) return bufferOf(given).toString('base64')
  if (given instanceof Date) return given.toJSON()
  const fields: Fields = {}
  for (const [key, item] of given instanceof Map ? given : Object.entries(given)) {
    const name = typeof key === 'string' ? key : keyText(key, counter, depth)
    setField(fields, name, toValue(item, counter, depth + 1))
  }
  return fields
}

/** CBOR and MessagePack allow any value as a key. */
export function keyText(key: unknown, counter = new ValueCounter(), depth = 0): string {
  const value = toValue(key, counter, depth + 1)
  if (typeof value !== 'object') return String(value)
  // Keys within keys would double their escapes at each level.
  if (isFields(value) || value?.some((item) => typeof item === 'object')) throw new Error('a map has a nested key')
  return JSON.stringify(value)
}
