import { gzipSync } from 'node:zlib'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { parseWhere } from '../../src/observe/trace/where.js'
import { PayloadDecoder } from '../../src/payload/decoder.js'
import { createEncoder } from '../../src/payload/encoder.js'
import { documentOf } from '../../src/payload/fields.js'
import { readProtoFile } from '../../src/payload/formats/proto-file.js'
import { UserError } from '../../src/text/user-error.js'
import { payloadText } from '../../src/ui/trace/message-tree.js'
import { payloadText as wholeText } from '../../src/ui/views/messages.js'
import { decode, messageOf, protoFile } from './support.js'

const RUNS = { numRuns: Number(process.env.FUZZ_RUNS ?? 700), seed: Number(process.env.FUZZ_SEED ?? 1) }
const SCHEMA = `syntax = "proto3"; import "google/protobuf/timestamp.proto"; import "google/protobuf/struct.proto";
  message M { float a = 1; repeated sint64 b = 2; map<int64, M> c = 3; bytes d = 4; google.protobuf.Timestamp e = 5;
    google.protobuf.Struct f = 6; }`
const PLAIN = '{"a":1.5,"b":[1,-70000,null,"text"],"c":{"d":18446744073709551615,"e":true}}'
const SPARKPLUG = JSON.stringify({
  seq: 1,
  metrics: [
    { name: 'a', alias: 1, datatype: 'Int16', value: -3, properties: { unit: 'A', set: { x: 1 }, sets: [{ y: 2 }] } },
    { alias: 2, datatype: 'BooleanArray', value: [true, false] },
    { name: 'c', datatype: 'DataSet', value: { columns: ['x'], types: ['Int32'], rows: [[1]] } },
    { name: 'd', datatype: 'Template', value: { metrics: [{ name: 'e', datatype: 'DoubleArray', value: [1] }] } },
  ],
})

const isJson = (value) =>
  typeof value === 'object'
    ? Object.values(value ?? {}).every(isJson)
    : /string|boolean/.test(typeof value) || Number.isFinite(value)

const edits = fc.array(fc.tuple(fc.nat(), fc.nat(3), fc.uint8Array({ maxLength: 3 })), { minLength: 1, maxLength: 4 })
const mutated = (bytes) =>
  edits.map((list) =>
    list.reduce((now, [place, removed, added]) => {
      const at = place % (now.length + 1)
      return Buffer.concat([now.subarray(0, at), added, now.subarray(at + removed)])
    }, bytes),
  )

test.each([
  ['json', PLAIN],
  ['cbor', PLAIN],
  ['msgpack', PLAIN],
  ['protobuf', '{"1":1.5,"2":[1,-7],"3":{"1":"text","2":{"5":true}}}'],
  ['protobuf', '{"a":1.5,"b":[1,-7],"c":{"-5":{"d":"AP8="}},"e":"2026-01-01T00:00:00Z","f":{"x":[1]}}', SCHEMA],
  ['sparkplug', SPARKPLUG],
])('damaged %s gives a value or a reason, keeps its bytes, and prints safely: %#', async (format, sample, source) => {
  const forced = { format, schema: typeof source === 'string' ? readProtoFile(protoFile(source)) : undefined }
  const valid = (await createEncoder({ ...forced, gzip: false }))(sample, 'the sample')
  const decoder = new PayloadDecoder({ forced })
  const damaged = fc.oneof(
    { arbitrary: mutated(valid), weight: 6 },
    mutated(valid).map((bytes) => gzipSync(bytes)),
    mutated(gzipSync(valid)),
    fc.uint8Array({ minLength: 1, maxLength: 40 }),
  )
  const outcomes = new Set()
  await fc.assert(
    fc.asyncProperty(damaged, fc.constantFrom('NBIRTH', 'NDATA'), async (bytes, kind) => {
      const message = messageOf(bytes, { topic: `spBv1.0/g/${kind}/n` })
      await decoder.decodeAll([message])
      const { decoded, decodeError } = message
      outcomes.add(decoded === undefined)
      expect(message).toMatchObject(messageOf(bytes, { topic: message.topic }))
      expect(decoded === undefined).toBe(decodeError !== undefined)
      // These would be a bug of ours, passed off as the payload's fault.
      expect(decodeError ?? '').not.toMatch(/Cannot read prop|is not a function|is not iterable|call stack/)
      expect(isJson(decoded ?? null)).toBe(true)
      expect(`${payloadText(message, 80)}${wholeText(message)}`).not.toMatch(/[^\P{Cc}\n]/u)
      documentOf(message)
    }),
    RUNS,
  )
  expect(outcomes.size).toBe(2)
})

test.each(['json', 'cbor', 'msgpack'])('any JSON comes back from %s as it was', async (format) => {
  const encode = await createEncoder({ format, gzip: false })
  const isExact = (value) => !/\d{16}/.test(JSON.stringify(value).replace(/\.\d+/g, ''))
  await fc.assert(
    fc.asyncProperty(fc.jsonValue({ stringUnit: 'grapheme' }).filter(isExact), async (value) => {
      const text = JSON.stringify(value)
      const { decoded, decodeError } = await decode(encode(text, 'it'), format)
      // The MessagePack library refuses this one key.
      if (format === 'msgpack' && /[{,]"__proto__":/.test(text)) expect(decodeError).toMatch('__proto__ is not allowed')
      else expect(JSON.stringify(decoded)).toBe(text)
    }),
    RUNS,
  )
})

test('any condition is refused with a reason, or judges any payload', () => {
  const parts = fc.constantFrom(
    ...'a b.c "x y" pm2.5 [0] . ( ) == != < ~ and or not ! " \' \\ 1 -1e9 null'.split(' '),
    ' ',
  )
  const conditions = fc.array(parts, { maxLength: 8 }).map((list) => list.join(''))
  fc.assert(
    fc.property(conditions, fc.jsonValue(), (source, value) => {
      let condition: ReturnType<typeof parseWhere>
      try {
        condition = parseWhere(source)
      } catch (error) {
        return void expect(error).toBeInstanceOf(UserError)
      }
      expect(condition.holds(value)).toBeTypeOf('boolean')
    }),
    RUNS,
  )
})
