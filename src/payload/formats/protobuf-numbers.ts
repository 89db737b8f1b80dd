import { isUtf8 } from 'node:buffer'
import protobuf, { type Long, type Reader, type Writer } from 'protobufjs'
import {
  bufferOf,
  doubleValue,
  type Fields,
  floatValue,
  integerValue,
  isFields,
  type Value,
  ValueCounter,
} from '../value.js'
import type { Codec } from './codec.js'

// Protobuf without a schema. The wire gives only each field's number and one of four encodings.

const VARINT = 0
const FIXED64 = 1
const DELIMITED = 2
const FIXED32 = 5
const MAX_FIELD_NUMBER = 2 ** 29 - 1
/** Deeper than this, bytes are not tried as a message. */
const MAX_GUESS_DEPTH = 16

/** A 64-bit integer as protobufjs reads it. */
export function longValue({ low, high, unsigned }: Long): number | string {
  const number = (unsigned ? high >>> 0 : high) * 2 ** 32 + (low >>> 0)
  if (Number.isSafeInteger(number)) return number
  return integerValue((BigInt(unsigned ? high >>> 0 : high) << 32n) + BigInt(low >>> 0))
}

/** The fields by number. One that occurs more than once is an array. */
export function fieldsByNumber(bytes: Uint8Array, counter: ValueCounter, depth: number): Fields {
  const reader = protobuf.Reader.create(bytes)
  const fields: Fields = {}
  while (reader.pos < reader.len) {
    counter.add(depth)
    const tag = reader.uint32()
    const number = tag >>> 3
    if (number === 0) throw new Error('a field has the number 0')
    const value = readValue(reader, tag & 7, counter, depth)
    const earlier = fields[number]
    if (Array.isArray(earlier)) earlier.push(value)
    else fields[number] = earlier === undefined ? value : [earlier, value]
  }
  return fields
}

function readValue(reader: Reader, wireType: number, counter: ValueCounter, depth: number): Value {
  if (wireType === VARINT) return longValue(reader.int64())
  if (wireType === FIXED32) return floatValue(reader.float())
  if (wireType === FIXED64) return doubleValue(reader.double())
  if (wireType !== DELIMITED) throw new Error(`a field has the wire type ${wireType}`)
  const bytes = bufferOf(reader.bytes())
  const text = isUtf8(bytes) ? bytes.toString() : undefined
  // A message often begins with a byte that is a line feed in text.
  if (text !== undefined && !/\p{Cc}/u.test(text)) return text
  try {
    if (depth < MAX_GUESS_DEPTH) return fieldsByNumber(bytes, counter, depth + 1)
  } catch {
    // Not a message. If it was the count that was exceeded, this throws again.
    counter.add(depth, 0)
  }
  return text !== undefined && !/[^\P{Cc}\t\n\r]/u.test(text) ? text : bytes.toString('base64')
}

function writeFields(fields: unknown, writer: Writer): Writer {
  if (!isFields(fields)) throw new Error('it must be an object whose keys are field numbers')
  for (const [key, values] of Object.entries(fields)) {
    if (!/^[1-9]\d*$/.test(key) || Number(key) > MAX_FIELD_NUMBER)
      throw new Error(`"${key}" is not a field number, and names need --schema`)
    for (const value of [values].flat()) writeValue(value, writer, Number(key) * 8)
  }
  return writer
}

function writeValue(value: unknown, writer: Writer, tag: number): void {
  if (typeof value === 'string') writer.uint32(tag + DELIMITED).string(value)
  else if (typeof value === 'boolean') writer.uint32(tag + VARINT).bool(value)
  else if (typeof value === 'bigint' || Number.isSafeInteger(value)) {
    const integer = BigInt(value as number)
    if (integer >= 2n ** 64n || integer < -(2n ** 63n)) throw new Error(`${integer} does not fit in 64 bits`)
    writer.uint32(tag + VARINT).int64(BigInt.asIntN(64, integer).toString())
  } else if (typeof value === 'number') writer.uint32(tag + FIXED64).double(value)
  else if (value !== null) writeFields(value, writer.uint32(tag + DELIMITED).fork()).ldelim()
}

export const protobufByNumbers: Codec = {
  decode: (bytes) => fieldsByNumber(bytes, new ValueCounter(), 0),
  encode: (value) => writeFields(value, protobuf.Writer.create()).finish(),
}
