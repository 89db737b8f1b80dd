import { gzipSync } from 'node:zlib'
import { describe, expect, test } from 'vitest'
import { PayloadDecoder } from '../../src/payload/decoder.js'
import { createEncoder } from '../../src/payload/encoder.js'
import { documentOf } from '../../src/payload/fields.js'
import { readProtoFile } from '../../src/payload/formats/proto-file.js'
import { MAX_BYTES, MAX_DEPTH, MAX_VALUES } from '../../src/payload/value.js'
import { decode, messageOf, protoFile } from './support.js'

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex')
/** `{"a": 1}` */
const CBOR = hex('a1 61 61 01')

describe('the format', () => {
  test('comes from the flag, else the first rule, else the content type', async () => {
    const formatWith = async (forced, topic) => {
      const decoder = new PayloadDecoder({ forced })
      const rules = [
        { topic: 'ruled/+', format: 'msgpack' },
        { topic: 'ruled/#', format: 'text' },
      ]
      decoder.learn({ type: 'formats', rules })
      const message = messageOf('1', { topic, properties: { contentType: 'application/senml+cbor; v=1' } })
      await decoder.decodeAll([message])
      return [message.format, message.decoded]
    }
    expect(await formatWith({ format: 'json' }, 'ruled/a')).toEqual(['json', 1])
    expect(await formatWith(undefined, 'ruled/a')).toEqual(['msgpack', 49])
    expect(await formatWith(undefined, 'other')).toEqual(['cbor', -18])
    expect(await formatWith({ format: 'none' }, 'ruled/a')).toEqual([undefined, undefined])
  })

  test.each([['1'], ['ON'], ['{"a":1}'], [CBOR]])('is never guessed: %s', async (payload) => {
    expect(await decode(payload)).toEqual(messageOf(payload))
  })

  test.each([
    [gzipSync('{"a":1}'), { format: 'json', compression: 'gzip', decoded: { a: 1 } }],
    [gzipSync('hello'), { format: 'text', compression: 'gzip', decoded: 'hello' }],
    [Buffer.concat([hex('d9d9f7'), CBOR]), { format: 'cbor', decoded: { a: 1 } }],
    [gzipSync(CBOR), { decodeError: expect.stringContaining('--decode') }],
  ])('is taken from a header that cannot be mistaken: %#', async (bytes, result) => {
    expect(await decode(bytes)).toMatchObject({ ...result, payload: bytes.toString('base64') })
  })
})

test.each(['json', 'text', 'cbor', 'msgpack', 'protobuf', 'sparkplug'])(
  'what is not %s keeps its bytes, and has the reason',
  async (format) => {
    const decodeError = expect.stringMatching(/^not decoded as [\w ]+: \S/)
    expect(await decode(hex('c1ff'), format)).toEqual({ ...messageOf(hex('c1ff')), format, decodeError })
  },
)

test('a payload that was cut is not decoded in part', async () => {
  const message = await decode('', 'json', { size: 9000, payload: undefined, preview: '12' })
  expect(message.decodeError).toBe('not decoded as JSON: only its start was kept')
})

test('JSON keeps every digit of a long integer, and leaves text alone', () => {
  const text =
    '{"id":18446744073709551615,"safe":9007199254740991,"text":"a 12345678901234567890","f":0.12345678901234567}'
  expect(documentOf(messageOf(text))).toEqual({ ...JSON.parse(text), id: '18446744073709551615' })
})

test('a key named __proto__ changes no prototype', async () => {
  const key = Buffer.from('__proto__').toString('hex')
  const { decoded } = await decode(hex(`a1 69 ${key} a1 61 61 01`), 'cbor')
  expect(JSON.stringify(decoded)).toBe('{"__proto__":{"a":1}}')
  expect((await decode(hex(`81 a9 ${key} 81 a1 61 01`), 'msgpack')).decodeError).toMatch('__proto__ is not allowed')
})

describe('limits', () => {
  const nested = (depth, open, leaf) => Buffer.concat([hex(open.repeat(depth)), hex(leaf)])
  const varint = (number) => (number < 128 ? [number] : [(number & 127) | 128, ...varint(number >> 7)])
  const within = (tag, bytes) => Buffer.concat([Buffer.from([...varint(tag * 8 + 2), ...varint(bytes.length)]), bytes])
  const wrapped = (depth, wrap) => Array.from({ length: depth }).reduce(wrap, Buffer.alloc(0))
  const TOO_MANY = MAX_VALUES + 1

  test.each([
    ['json', `${'['.repeat(100_000)}${']'.repeat(100_000)}`, 'nested'],
    ['json', JSON.stringify(Array(TOO_MANY).fill(0)), 'more than 250000 values'],
    ['json', `"${'x'.repeat(MAX_BYTES)}"`, 'over 4 MiB'],
    ['cbor', nested(100_000, '81', '00'), 'nested'],
    ['cbor', nested(100_000, 'd9d9f7', '00'), 'nested'],
    ['cbor', nested(1, '9f', '00'.repeat(TOO_MANY)), 'more than 250000 values'],
    ['cbor', hex('9b 0000 0001 0000 0000'), 'not enough'],
    ['msgpack', nested(100_000, '91', '00'), 'nested'],
    ['msgpack', nested(1000, 'dcffff', '00'), 'more than 250000 values'],
    ['protobuf', hex('0801'.repeat(TOO_MANY)), 'more than 250000 values'],
    ['sparkplug', hex('1200'.repeat(TOO_MANY)), 'more than 250000 values'],
    [
      'sparkplug',
      within(
        2,
        wrapped(2000, (inner) => within(18, within(2, inner))),
      ),
      /nested|depth/,
    ],
    ['text', gzipSync(Buffer.alloc(64 * 2 ** 20)), 'expands to more than'],
    ['text', gzipSync(Buffer.alloc(2 ** 20)), 'expands to more than'],
  ])('%s is refused past one: %#', async (format, bytes, reason) => {
    const message = await decode(bytes, format)
    expect(message.decodeError).toMatch(reason)
    expect(message.decoded).toBeUndefined()
  })

  test('a payload at the limits is decoded', async () => {
    expect((await decode(nested(MAX_DEPTH, '81', '00'), 'cbor')).decoded.flat(Infinity)).toEqual([0])
    expect((await decode(JSON.stringify(Array(MAX_VALUES - 1).fill(0)), 'json')).decoded).toHaveLength(MAX_VALUES - 1)
  })

  test('a schema that refers to itself is held to them too', async () => {
    const schema = readProtoFile(protoFile('syntax = "proto3"; message M { repeated M m = 1; }'))
    const reasonFor = async (bytes) => (await decode(bytes, { format: 'protobuf', schema })).decodeError
    expect(await reasonFor(wrapped(2000, (inner) => within(1, inner)))).toMatch(/nested|depth/)
    expect(await reasonFor(hex('0a00'.repeat(TOO_MANY)))).toMatch('more than 250000 values')
  })
})

test.each([
  ['cbor', '{"a":', 'cannot be read as JSON'],
  ['msgpack', '99999999999999999999', 'does not fit in 64 bits'],
  ['protobuf', '{"temp":1}', '"temp" is not a field number'],
  ['sparkplug', '{"temp":1}', '"temp" is not one of'],
  ['sparkplug', '{"metrics":[{"name":"a","datatype":"Int8","value":128}]}', 'metric a: 128 is not a valid Int8'],
])('encoding as %s refuses %s', async (format, input, reason) => {
  const encode = await createEncoder({ format, gzip: false })
  expect(() => encode(input, 'the payload')).toThrow(reason)
})
