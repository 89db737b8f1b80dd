import protobuf, { type Field, type INamespace, type Long, type Type } from 'protobufjs'
import protojson from 'protobufjs/ext/protojson.js'
import { type Fields, floatValue, setField, toValue, type Value, ValueCounter } from '../value.js'
import type { Codec } from './codec.js'
import { json } from './json.js'
import { fieldsByNumber, longValue } from './protobuf-numbers.js'
import { BoundedReader } from './protobuf-reader.js'

type Decoded = Record<string, unknown> & { $unknowns?: Uint8Array[] }

/** These have a JSON form of their own, such as an ISO time for a Timestamp. */
const WELL_KNOWN = /^\.google\.protobuf\.(Timestamp|Duration|Struct|ListValue|\w*Value)$/

/** Protobuf with a schema, as `readProtoFile` returns it. */
export function protobufWith(descriptor: object, typeName: string): Codec {
  const type = protobuf.Root.fromJSON(descriptor as INamespace).lookupType(typeName)
  return {
    decode(bytes) {
      const reader = new BoundedReader(bytes)
      reader.discardUnknown = false
      return messageValue(type, type.decode(reader) as unknown as Decoded, new ValueCounter(), 0)
    },
    encode: (value) => type.encode(protojson.fromJsonString(type, json.encode(value).toString())).finish(),
  }
}

/** Fields that the schema lacks show by number, so that a wrong or old schema does not hide them. */
function messageValue(type: Type, message: Decoded, counter: ValueCounter, depth: number): Value {
  if (WELL_KNOWN.test(type.fullName)) return toValue(protojson.toJson(type, message), counter, depth)
  const fields: Fields = message.$unknowns ? fieldsByNumber(Buffer.concat(message.$unknowns), counter, depth) : {}
  for (const field of type.fieldsArray) {
    const sent = Object.hasOwn(message, field.name)
    // proto3 does not send a plain field that is zero, so its absence means zero.
    if (!sent && (field.hasPresence || field.resolvedType instanceof protobuf.Type) && !field.repeated && !field.map)
      continue
    setField(fields, field.name, fieldValue(field, message[field.name], counter, depth + 1))
  }
  return fields
}

function fieldValue(field: Field, value: unknown, counter: ValueCounter, depth: number): Value {
  if (field.repeated) return (value as unknown[]).map((item) => singleValue(field, item, counter, depth + 1))
  if (!(field instanceof protobuf.MapField)) return singleValue(field, value, counter, depth)
  const entries: Fields = {}
  for (const [key, item] of Object.entries(value as object)) {
    // protobufjs keeps a 64-bit key as its eight bytes.
    const long = field.keyType.endsWith('64') && key.length === 8
    const name = long ? protobuf.util.longFromHash(key, /^(uint|fixed)/.test(field.keyType)).toString() : key
    setField(entries, name, singleValue(field, item, counter, depth + 1))
  }
  return entries
}

function singleValue(
  { resolvedType, type }: Pick<Field, 'resolvedType' | 'type'>,
  value: unknown,
  counter: ValueCounter,
  depth: number,
): Value {
  counter.add(depth)
  if (resolvedType instanceof protobuf.Type) return messageValue(resolvedType, value as Decoded, counter, depth)
  if (resolvedType instanceof protobuf.Enum) return resolvedType.valuesById[value as number] ?? (value as number)
  if (type === 'float') return floatValue(value as number)
  if (type === 'bytes') return Buffer.from(value as Uint8Array).toString('base64')
  return type.endsWith('64') && typeof value === 'object' ? longValue(value as Long) : toValue(value)
}
