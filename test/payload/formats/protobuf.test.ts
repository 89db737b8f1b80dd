import { describe, expect, test } from 'vitest'
import { createEncoder } from '../../../src/payload/encoder.js'
import { readProtoFile } from '../../../src/payload/formats/proto-file.js'
import { lacks } from '../../support/programs.js'
import { decode, protoc, protoFile } from '../support.js'

const SOURCE = `
  syntax = "proto3";
  package acme;
  message Place { string room = 1; sint32 floor = 2; }
  message Reading {
    enum State { OFF = 0; ON = 1; }
    float temp = 1; double exact = 2; int32 offset = 3; uint64 total = 4; sint64 drift = 5; sfixed64 low = 6;
    bool door_open = 7; bytes raw = 8; State state = 9; Place place = 10; repeated int32 samples = 11;
    map<string, int64> counts = 12; map<int64, string> names = 13; optional uint32 battery = 14;
    oneof source { string probe = 15; uint32 channel = 16; }
  }`
const TEXT = `temp: 21.3 exact: 0.1 offset: -5 total: 18446744073709551615 drift: -9007199254740993 low: -2 door_open: true
  raw: "\\000\\377" state: ON place { room: "Küche" floor: -1 } samples: [1, -1, 300]
  counts { key: "a" value: 7 } names { key: -12345678 value: "n" } channel: 0`
const VALUES = {
  temp: 21.3,
  exact: 0.1,
  offset: -5,
  total: '18446744073709551615',
  drift: '-9007199254740993',
  low: -2,
  door_open: true,
  raw: 'AP8=',
  state: 'ON',
  place: { room: 'Küche', floor: -1 },
  samples: [1, -1, 300],
  counts: { a: 7 },
  names: { '-12345678': 'n' },
  channel: 0,
}

const choiceOf = (file, type = 'acme.Reading') => ({ format: 'protobuf', schema: readProtoFile(file, type) })

describe.skipIf(lacks('protoc'))('what protoc encodes', () => {
  test('decodes to its values with the schema', async () => {
    const file = protoFile(SOURCE)
    const { decoded } = await decode(protoc(file, '--encode=acme.Reading', TEXT), choiceOf(file))
    expect(decoded).toEqual(VALUES)
  })

  test('is what hubctl encodes from those values', async () => {
    const file = protoFile(SOURCE)
    const ours = (await createEncoder({ ...choiceOf(file), gzip: false }))(JSON.stringify(VALUES), 'it')
    const textOf = (bytes) => protoc(file, '--decode=acme.Reading', bytes).toString()
    expect(textOf(ours)).toBe(textOf(protoc(file, '--encode=acme.Reading', TEXT)))
  })

  test('decodes by field numbers without the schema', async () => {
    const text = 'temp: 21.3 exact: 0.1 offset: -5 raw: "\\000\\377" place { room: "lab" } probe: "p1"'
    const { decoded } = await decode(protoc(protoFile(SOURCE), '--encode=acme.Reading', text), 'protobuf')
    expect(decoded).toEqual({ 1: 21.3, 2: 0.1, 3: -5, 8: 'AP8=', 10: { 1: 'lab' }, 15: 'p1' })
  })

  test('shows by number the fields that an older schema lacks', async () => {
    const bytes = protoc(protoFile(SOURCE), '--encode=acme.Reading', 'temp: 1 battery: 80')
    const older = protoFile('syntax = "proto3"; message Reading { float temp = 1; }')
    expect((await decode(bytes, choiceOf(older, 'Reading'))).decoded).toEqual({ temp: 1, 14: 80 })
  })
})

test('a plain field that was not sent is zero, and an optional one is missing', async () => {
  const { decoded } = await decode('', choiceOf(protoFile(SOURCE)))
  expect(decoded).toMatchObject({ temp: 0, total: 0, door_open: false, state: 'OFF', samples: [] })
  for (const field of ['battery', 'place', 'probe']) expect(decoded).not.toHaveProperty(field)
})

test("Google's own types need no file, and take their JSON form", async () => {
  const file = protoFile(
    'syntax = "proto3"; import "google/protobuf/timestamp.proto"; message M { google.protobuf.Timestamp at = 1; }',
  )
  expect((await decode([0x0a, 2, 0x08, 60], choiceOf(file, 'M'))).decoded).toEqual({ at: '1970-01-01T00:01:00Z' })
})

test('a schema may have a byte order mark and CRLF', () => {
  expect(readProtoFile(protoFile(`\ufeff${SOURCE.replaceAll('\n', '\r\n')}`), 'Reading').type).toBe('.acme.Reading')
})

test.each([
  ['message A {', 'A', /cannot read the schema/],
  ['syntax = "proto3"; import "gone.proto";', 'A', /gone\.proto/],
  [SOURCE, 'Nope', /has no message called Nope/],
  [SOURCE, undefined, /has more than one message/],
])('a schema that cannot be used says why: %#', (source, type, reason) => {
  expect(() => readProtoFile(protoFile(source), type)).toThrow(reason)
})
