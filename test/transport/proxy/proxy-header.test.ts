import { isIP } from 'node:net'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { readProxyHeader } from '../../../src/transport/proxy/proxy-header.js'
import { v1, v2 } from './support.js'

const V6 = [0xfd, ...Array(14).fill(0), 9]
const HEADERS = [
  [v1('10.1.2.3'), '10.1.2.3'],
  [v1('FD00:0:0::9'), 'fd00::9'],
  [v1('::ffff:10.1.2.3'), '10.1.2.3'],
  [Buffer.from('PROXY UNKNOWN\r\n'), undefined],
  [v2([10, 1, 2, 3]), '10.1.2.3'],
  [v2(V6, { tail: Buffer.from([4, 0, 2, 0, 0]) }), 'fd00::9'],
  [v2([10, 1, 2, 3], { command: 0x20 }), undefined],
]

test.each(HEADERS)(
  'header %# names its client, and each part of it asks for no more than the rest',
  (header, address) => {
    const client = address && { address, port: 5000 }
    expect(readProxyHeader(Buffer.concat([header, Buffer.from('more')]))).toEqual({ length: header.length, client })
    for (let length = 1; length < header.length; length++) {
      const { needed } = readProxyHeader(header.subarray(0, length))
      expect(needed).toBeGreaterThan(length)
      expect(needed).toBeLessThanOrEqual(header.length)
    }
  },
)

test.each([
  'PROXY TCP4 fd00::9 ::1 1 2\r\n',
  'PROXY TCP4 10.0.0.256 10.0.0.1 1 2\r\n',
  'PROXY TCP4 10.0.0.1 10.0.0.1 65536 2\r\n',
  `PROXY ${'x'.repeat(200)}`,
  '\r\n\r\n\0\r\nQUIT\n\x31\x11\0\0',
  '\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x04abcd',
])('%j is malformed', (text) => {
  expect(readProxyHeader(Buffer.from(text, 'latin1'))).toBe('malformed')
})

test('a damaged header never throws, and never yields anything but an address', () => {
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 4 })
  const damaged = fc.property(fc.constantFrom(...HEADERS), edits, ([header], changes) => {
    const bytes = Buffer.from(header)
    for (const [at, byte] of changes) bytes[at % bytes.length] = byte
    const { client, length = 0 } = Object(readProxyHeader(bytes))
    return (client === undefined || isIP(client.address) > 0) && (client === undefined || length <= bytes.length)
  })
  fc.assert(damaged, { seed: 1, numRuns: 5000 })
})
