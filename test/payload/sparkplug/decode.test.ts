import { deflateSync, gzipSync } from 'node:zlib'
import { describe, expect, test } from 'vitest'
import { PayloadDecoder } from '../../../src/payload/decoder.js'
import { documentOf } from '../../../src/payload/fields.js'
import { lacks } from '../../support/programs.js'
import { sparkplug } from '../../support/sparkplug.js'
import { decode, messageOf, protoc, protoFile } from '../support.js'

/** Enough of the wire format for protoc to write test payloads, by the specification's field numbers. */
const WIRE = `
  syntax = "proto2";
  message P { optional uint64 time = 1; repeated M m = 2; optional uint64 seq = 3; }
  message M {
    optional string name = 1; optional uint64 alias = 2; optional uint32 type = 4; optional bool null = 7;
    optional Props props = 9; optional uint32 i = 10; optional uint64 l = 11; optional float f = 12; optional double d = 13;
    optional bool b = 14; optional string s = 15; optional bytes raw = 16; optional Table table = 17; optional T t = 18;
  }
  message Props { repeated string key = 1; repeated Prop value = 2; }
  message Prop { optional uint32 type = 1; optional string s = 8; }
  message Table { optional uint64 width = 1; repeated string column = 2; repeated uint32 type = 3; repeated Row row = 4; }
  message Row { repeated Cell cell = 1; }
  message Cell { optional uint32 i = 1; optional string s = 6; }
  message T { repeated M m = 2; optional string ref = 4; }`

const NBIRTH = 'spBv1.0/Plant/NBIRTH/Line1'
const NDATA = 'spBv1.0/Plant/NDATA/Line1'

describe.skipIf(lacks('protoc'))('what protoc encodes', () => {
  const encoded = (text) => protoc(protoFile(WIRE), '--encode=P', text)

  test.each([
    ['Int8', 'type: 1 i: 244', -12],
    ['Int8', 'type: 1 i: 4294967284', -12],
    ['Int16', 'type: 2 i: 65524', -12],
    ['Int32', 'type: 3 i: 4294967284', -12],
    ['Int64', 'type: 4 l: 9223372036854775809', '-9223372036854775807'],
    ['UInt32', 'type: 7 i: 4294967284', 4_294_967_284],
    ['UInt32', 'type: 7 l: 4294967284', 4_294_967_284],
    ['UInt64', 'type: 8 l: 18446744073709551615', '18446744073709551615'],
    ['Float', 'type: 9 f: 21.3', 21.3],
    ['Double', 'type: 10 d: 0', 0],
    ['Double', 'type: 10 null: true', null],
    ['Boolean', 'type: 11 b: false', false],
    ['String', 'type: 12 s: ""', ''],
    ['DateTime', 'type: 13 l: 1700000000000', 1_700_000_000_000],
    ['Bytes', 'type: 17 raw: "\\000\\377"', 'AP8='],
    ['Int16Array', 'type: 23 raw: "\\364\\377\\001\\000"', [-12, 1]],
    ['FloatArray', 'type: 30 raw: "\\000\\000\\300\\077"', [1.5]],
    ['BooleanArray', 'type: 32 raw: "\\003\\000\\000\\000\\240"', [true, false, true]],
    ['StringArray', 'type: 33 raw: "ab\\000\\000c\\000"', ['ab', '', 'c']],
    [
      'DataSet',
      'type: 16 table { width: 2 column: ["n", "s"] type: [3, 12] row { cell { i: 4294967295 } cell { s: "x" } } }',
      { columns: ['n', 's'], types: ['Int32', 'String'], rows: [[-1, 'x']] },
    ],
  ])('%s from %s, and the same once hubctl has encoded it again', async (datatype, fields, value) => {
    const { decoded } = await decode(encoded(`seq: 0 m { name: "x" ${fields} }`), undefined, { topic: NBIRTH })
    expect(decoded).toEqual({ seq: 0, metrics: [{ name: 'x', datatype, value }] })
    expect((await decode(sparkplug(decoded), 'sparkplug')).decoded).toEqual(decoded)
  })

  test('data takes its names and datatypes from the birth, also within a template', async () => {
    const birth = encoded(`
      m { name: "Motor Current" alias: 0 type: 2 i: 1 props { key: "engUnit" value { type: 12 s: "A" } } }
      m { name: "Pump" alias: 1 type: 19 t { ref: "PumpType" m { name: "rpm" type: 3 i: 5 } } }`)
    const data = encoded(
      'seq: 1 m { alias: 0 i: 65524 } m { alias: 1 t { m { name: "rpm" i: 4294967295 } } } m { alias: 9 i: 3 }',
    )
    const messages = [messageOf(birth, { topic: NBIRTH }), messageOf(data, { topic: NDATA })]
    await new PayloadDecoder().decodeAll(messages)
    expect(messages[0].decoded.metrics[0].properties).toEqual({ engUnit: 'A' })
    expect(documentOf(messages[1])).toEqual({ 'Motor Current': -12, Pump: { rpm: -1 }, 'alias 9': 3 })
  })
})

describe('births', () => {
  const birthLine = (at, name, topic = NBIRTH) => ({
    type: 'sparkplug',
    at,
    topic,
    payload: sparkplug({ metrics: [{ name, alias: 1, value: 0 }] }).toString('base64'),
  })
  const data = (topic, time) => messageOf(sparkplug({ metrics: [{ alias: 1, value: 5 }] }), { topic, time })
  async function namesOf(births, messages) {
    const decoder = new PayloadDecoder()
    for (const birth of births) decoder.learn(birth)
    await decoder.decodeAll(messages)
    return messages.map(({ decoded }) => decoded?.metrics[0].name)
  }

  test('data is read by the birth of its time, since a rebirth may change the aliases', async () => {
    const births = [birthLine('2026-01-01T12:00', 'new'), birthLine('2026-01-01T10:00', 'old')]
    const messages = ['09', '11', '13'].map((hour) => data(NDATA, `2026-01-01T${hour}:00`))
    expect(await namesOf(births, messages)).toEqual([undefined, 'old', 'new'])
  })

  test('those in a trace serve it, however many later ones the log has, and a cut one hides those before it', async () => {
    const later = Array.from({ length: 20 }, (_, day) => birthLine(`2027-01-${10 + day}`, 'later'))
    const birth = messageOf(Buffer.from(birthLine('', 'early').payload, 'base64'), { topic: NBIRTH, time: '2026-01' })
    const cut = { topic: NBIRTH, time: '2026-03', size: 9000, preview: '' }
    const messages = [birth, data(NDATA, '2026-02'), cut, data(NDATA, '2026-04'), data(NDATA, '2028')]
    expect(await namesOf(later, messages)).toEqual(['early', 'early', undefined, undefined, 'later'])
  })

  test('each node and device has its own, also behind a prefix', async () => {
    const owners = [NBIRTH, 'spBv1.0/Plant/DBIRTH/Line1/Press', `site/${NBIRTH}`, 'spBv1.0/Other/NBIRTH/Line1']
    const births = owners.map((topic) => birthLine('2026', topic, topic))
    const messages = owners.map((topic) => data(topic.replace('BIRTH', 'DATA'), '2027'))
    expect(await namesOf(births, messages)).toEqual(owners)
  })

  test('one that was denied defines nothing', async () => {
    const denied = messageOf(Buffer.from(birthLine('', 'forged').payload, 'base64'), {
      topic: NBIRTH,
      outcome: 'denied',
    })
    expect(await namesOf([birthLine('2026', 'real')], [denied, data(NDATA)])).toEqual(['forged', 'real'])
  })
})

test.each([gzipSync, deflateSync])('a compressed body is the payload: %#', async (compress) => {
  const body = compress(sparkplug({ seq: 3, metrics: [{ name: 'a', value: true }] })).toString('base64')
  const { decoded } = await decode(sparkplug({ uuid: 'SPBV1.0_COMPRESSED', body }), undefined, { topic: NDATA })
  expect(decoded).toEqual({ seq: 3, metrics: [{ name: 'a', datatype: 'Boolean', value: true }] })
})

test("a host's state is JSON, not protobuf", async () => {
  const state = { topic: 'spBv1.0/STATE/scada' }
  expect(await decode('{"online":true}', undefined, state)).not.toHaveProperty('decodeError')
  expect(await decode('{"online":true}', 'sparkplug', state)).toMatchObject({ decoded: { online: true } })
})
