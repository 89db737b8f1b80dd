import { describe, expect, test } from 'vitest'
import { createEncoder } from '../../../src/payload/encoder.js'
import { lacksPython } from '../../support/programs.js'
import { decode, python } from '../support.js'

const IN_PYTHON = `{
  'temp': 21.5, 'on': True, 'none': None, 'name': 'Größe 🌡', 'list': [1, -2, [3], {}], 'raw': b'\\x00\\xff',
  'edges': [2**31, -2**31 - 1, 2**53 - 1, 2**53 + 1, 2**64 - 1, -2**63], 'odd': [float('nan'), float('-inf')],
  7: 'seven', 'long': 'x' * 70000, 'many': list(range(70000)),
}`
const EXPECTED = {
  temp: 21.5,
  on: true,
  none: null,
  name: 'Größe 🌡',
  list: [1, -2, [3], {}],
  raw: 'AP8=',
  edges: [2 ** 31, -(2 ** 31) - 1, 2 ** 53 - 1, '9007199254740993', '18446744073709551615', '-9223372036854775808'],
  odd: ['NaN', '-Infinity'],
  7: 'seven',
  long: 'x'.repeat(70_000),
  many: Array.from({ length: 70_000 }, (_, at) => at),
}
const JSON_TEXT = '{"z": 1.5, "a": [true, null, "ü"], "big": 18446744073709551615, "low": -4294967297}'

const written = (expression) =>
  python(`import cbor2, msgpack, gzip, datetime, decimal\nsys.stdout.buffer.write(${expression})`)

describe.skipIf(lacksPython('cbor2', 'msgpack'))("Python's encoders", () => {
  describe.each([
    ['cbor', 'cbor2'],
    ['msgpack', 'msgpack'],
  ])('%s', (format, module) => {
    test('decodes to the same values', async () => {
      const { decoded, decodeError } = await decode(written(`${module}.dumps(${IN_PYTHON})`), format)
      expect(decodeError).toBeUndefined()
      expect(JSON.parse(JSON.stringify(decoded))).toEqual(EXPECTED)
    })

    test('decodes inside gzip', async () => {
      const message = await decode(written(`gzip.compress(${module}.dumps({'temp': 21.5}))`), format)
      expect(message).toMatchObject({ format, compression: 'gzip', decoded: { temp: 21.5 } })
    })

    test('reads what hubctl encodes, with every digit and in the same order', async () => {
      const bytes = (await createEncoder({ format, gzip: false }))(JSON_TEXT, 'it')
      const read = python(`import json, ${module}\nprint(json.dumps(${module}.loads(data), ensure_ascii=False))`, bytes)
      expect(read.toString().trim()).toBe(JSON_TEXT)
    })
  })

  const TIME = 'datetime.datetime(2026, 1, 2, 3, 4, 5, 250000, datetime.timezone.utc)'
  test.each([
    ['cbor', `cbor2.dumps(${TIME}, datetime_as_timestamp=True)`, '2026-01-02T03:04:05.250Z'],
    ['cbor', `cbor2.dumps(${TIME})`, '2026-01-02T03:04:05.250000Z'],
    ['cbor', 'cbor2.dumps([2**70, -2**70])', ['1180591620717411303424', '-1180591620717411303424']],
    ['cbor', 'cbor2.dumps([1.5, 100000.5], canonical=True)', [1.5, 100_000.5]],
    ['cbor', "cbor2.dumps(cbor2.CBORTag(4000, 'x'))", { tag: 4000, value: 'x' }],
    ['cbor', 'cbor2.dumps(cbor2.undefined)', null],
    ['msgpack', `msgpack.dumps(${TIME}, datetime=True)`, '2026-01-02T03:04:05.250Z'],
    ['msgpack', "msgpack.dumps(msgpack.ExtType(5, b'ab'))", { type: 5, data: 'YWI=' }],
  ])('%s: %s', async (format, expression, decoded) => {
    expect(await decode(written(expression), format)).toMatchObject({ decoded })
  })
})
