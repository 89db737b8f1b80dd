import { describe, expect, test, vi } from 'vitest'
import { startHub } from '../support/hub.js'
import { connect, open, texts } from '../support/raw-client.js'
import { block, bytes, field, packet, uint16, uint32, userProperty } from './bytes.js'

const MALFORMED = 0x81
const PROTOCOL = 0x82
const ID = uint16(1)
const BAD_TEXT = [
  ['broken UTF-8 [MQTT-1.5.4-1] [MQTT-1.5.3-1 of 3.1.1]', [0xc3, 0x28], 'is not valid UTF-8'],
  ['a surrogate', [0xed, 0xa0, 0x80], 'is not valid UTF-8'],
  ['an overlong slash', [0xc0, 0xaf], 'is not valid UTF-8'],
  ['U+0000 [MQTT-1.5.4-2] [MQTT-1.5.3-2 of 3.1.1]', ['a', 0], 'contains U+0000'],
]
const BAD_NAMES = [...BAD_TEXT, ['a control character', '\x1b[2J', 'U+001B'], ['a non-character', '\uffff', 'U+FFFF']]
const ACKS = { PUBACK: 0x40, PUBREC: 0x50, PUBREL: 0x62, PUBCOMP: 0x70 }

// A row: what is wrong, the packet, the reason code in 5.0, and what the log says. `none` is an empty property block.
const inEveryVersion = (none) => [
  ['type 0', packet(0x00), MALFORMED, 'a type that MQTT forbids'],
  ['a length of five bytes', bytes(0x30, 0xff, 0xff, 0xff, 0xff, 1), MALFORMED, 'longer than four bytes'],
  ['a padded length [MQTT-1.5.5-1]', bytes(0xc0, 0x80, 0), MALFORMED, 'not in its shortest form'],
  ['a header that announces too much', bytes(0x30, 0xff, 0xff, 0xff, 0x7f), 0x95, 'message.length.max'],
  ['a second CONNECT [MQTT-3.1.0-2]', packet(0x10, field('MQTT')), PROTOCOL, 'a second CONNECT'],
  ['AUTH with no method agreed', packet(0xf0), PROTOCOL, 'AUTH'],
  ...Object.entries({ CONNACK: 0x20, SUBACK: 0x90, UNSUBACK: 0xb0, PINGRESP: 0xd0 }).map(([name, header]) => [
    `${name} from a client`,
    packet(header, ID),
    PROTOCOL,
    'only a server sends',
  ]),
  ...Object.entries({
    ...ACKS,
    SUBSCRIBE: 0x82,
    UNSUBSCRIBE: 0xa2,
    PINGREQ: 0xc0,
    DISCONNECT: 0xe0,
    AUTH: 0xf0,
  }).flatMap(([name, header]) =>
    [2, 8].map((bit) => [
      `${name} with flag ${bit} flipped [MQTT-2.1.3-1] [MQTT-2.2.2-2 of 3.1.1]`,
      packet(header ^ bit, ID),
      MALFORMED,
      `${name}: the fixed header at byte 0 has the wrong flags`,
    ]),
  ),
  ['PUBLISH at QoS 3 [MQTT-3.3.1-4]', packet(0x36, field('t'), ID, none), MALFORMED, 'QoS 3'],
  ['PUBLISH with DUP at QoS 0 [MQTT-3.3.1-2]', packet(0x38, field('t'), none), MALFORMED, 'DUP at QoS 0'],
  ['PUBLISH with no body', packet(0x30), MALFORMED, 'the topic at byte 2 runs past the end'],
  ['PUBLISH with a cut topic', packet(0x30, uint16(9), 't'), MALFORMED, 'runs past the end'],
  ['PUBLISH with no packet id', packet(0x32, field('t')), MALFORMED, 'the packet id at byte 5 runs past the end'],
  ['PUBLISH with packet id 0 [MQTT-2.2.1-3]', packet(0x32, field('t'), uint16(0), none), PROTOCOL, 'is 0'],
  ['PUBLISH with an empty topic [MQTT-4.7.3-1]', packet(0x30, field(), none), PROTOCOL, 'is empty'],
  ['PUBLISH to a + [MQTT-3.3.2-2]', packet(0x30, field('a/+'), none), 0x90, 'contains a wildcard'],
  ['PUBLISH to a # [MQTT-3.3.2-2]', packet(0x30, field('a#'), none), 0x90, 'contains a wildcard'],
  ['PUBLISH to 129 levels', packet(0x30, field('/'.repeat(128)), none), 0x90, 'more than 128 levels'],
  ...BAD_NAMES.map(([name, text, why]) => [`PUBLISH to ${name}`, packet(0x30, field(text), none), MALFORMED, why]),
  ...Object.entries(ACKS).flatMap(([name, header]) => [
    [`${name} with half an id`, packet(header, 1), MALFORMED, `${name}: the packet id at byte 2 runs past the end`],
    [`${name} with packet id 0`, packet(header, uint16(0)), PROTOCOL, 'is 0'],
    [`${name} with bytes to spare`, packet(header, ID, 0, 0, 0), MALFORMED, 'follows the last field'],
  ]),
  ...Object.entries({ SUBSCRIBE: [0x82, 0], UNSUBSCRIBE: [0xa2, []] }).flatMap(([name, [header, options]]) => [
    [`${name} with no filter [MQTT-3.8.3-2] [MQTT-3.10.3-2]`, packet(header, ID, none), PROTOCOL, 'is empty'],
    [`${name} with packet id 0`, packet(header, uint16(0), none, field('t'), options), PROTOCOL, 'is 0'],
    [`${name} with a cut filter`, packet(header, ID, none, uint16(9), 't'), MALFORMED, 'runs past the end'],
    ...[
      ...BAD_NAMES,
      ['an empty filter [MQTT-4.7.3-1]', '', 'is empty'],
      ['an inner # [MQTT-4.7.1-1]', 'a/#/b', 'not the whole last level'],
      ['a joined # [MQTT-4.7.1-1]', 'a#', 'not the whole last level'],
      ['a joined + [MQTT-4.7.1-2]', 'a+', 'not a whole level'],
      ['an empty group [MQTT-4.8.2-1]', '$share//t', '$share/GROUP/FILTER'],
      ['a wildcard group [MQTT-4.8.2-2]', '$share/+/t', '$share/GROUP/FILTER'],
      ['a group alone [MQTT-4.8.2-2]', '$share/g', '$share/GROUP/FILTER'],
    ].map(([what, text, why]) => [
      `${name} to ${what}`,
      packet(header, ID, none, field(text), options),
      MALFORMED,
      why,
    ]),
  ]),
  ['SUBSCRIBE with no options', packet(0x82, ID, none, field('t')), MALFORMED, 'options byte'],
  ['SUBSCRIBE at QoS 3', packet(0x82, ID, none, field('t'), 3), PROTOCOL, 'QoS 3'],
  ['SUBSCRIBE with reserved bits [MQTT-3.8.3-5]', packet(0x82, ID, none, field('t'), 0x40), MALFORMED, 'reserved bits'],
  ['PINGREQ with a body', packet(0xc0, 0), MALFORMED, 'follows the last field'],
  ['DISCONNECT with bytes to spare', packet(0xe0, 0, 0, 0), MALFORMED, 'follows the last field'],
]

const IN_311 = [
  [
    'SUBSCRIBE with options of 5.0 [MQTT-3.8.3-4 of 3.1.1]',
    packet(0x82, ID, field('t'), 4),
    MALFORMED,
    'reserved bits',
  ],
  ['PUBACK with a reason code', packet(0x40, ID, 0), MALFORMED, 'follows the last field'],
]

const publishWith = (...properties) => packet(0x30, field('t'), block(properties))
const subscribeWith = (...properties) => packet(0x82, ID, block(properties), field('t'), 0)
const twice = (...property) => [property, property]
const IN_5 = [
  ['PUBLISH with no property length [MQTT-2.2.2-1]', packet(0x30, field('t')), MALFORMED, 'property length'],
  ['properties longer than the packet', packet(0x30, field('t'), 9, 1, 1), MALFORMED, 'property block'],
  ['a property longer than its block', packet(0x30, field('t'), 2, 0x02, uint32(1)), MALFORMED, 'runs past the end'],
  ['an unknown property', publishWith(0x7f, 0), MALFORMED, 'no client may send'],
  ["a server's property", publishWith(0x12, field('id')), MALFORMED, 'no client may send'],
  ["another packet's property", publishWith(0x11, uint32(1)), MALFORMED, 'does not belong'],
  ['PUBLISH with a subscription identifier [MQTT-3.3.4-6]', publishWith(0x0b, 1), PROTOCOL, 'does not belong'],
  ['payload format 2', publishWith(0x01, 2), PROTOCOL, 'neither 0 nor 1'],
  ['a wildcard in a response topic [MQTT-3.3.2-14]', publishWith(0x08, field('a/#')), PROTOCOL, 'response topic'],
  ['half a user property [MQTT-1.5.7-1]', publishWith(0x26, field('name')), MALFORMED, 'user property'],
  ...BAD_TEXT.flatMap(([name, text, why]) => [
    [`a content type with ${name}`, publishWith(0x03, field(text)), MALFORMED, why],
    [`a user property with ${name}`, publishWith(userProperty('name', text)), MALFORMED, why],
  ]),
  ...[
    [0x01, 0],
    [0x02, uint32(1)],
    [0x03, field('a')],
    [0x08, field('a')],
    [0x09, field('a')],
    [0x23, uint16(1)],
  ].map((property) => [`property ${property[0]} twice`, publishWith(twice(property)), PROTOCOL, 'is given twice']),
  ['topic alias 0 [MQTT-3.3.2-8]', publishWith(0x23, uint16(0)), 0x94, 'topic alias'],
  ['a topic alias past our maximum [MQTT-3.3.2-9]', publishWith(0x23, uint16(1025)), 0x94, 'is above 1024'],
  ['a topic alias never set', packet(0x30, field(), block(0x23, uint16(1))), PROTOCOL, 'never given a topic'],
  ...Object.entries(ACKS).flatMap(([name, header]) => [
    [`${name} with a reason code of another packet`, packet(header, ID, 0x8e), PROTOCOL, 'cannot carry'],
    [`${name} with two reason strings`, packet(header, ID, 0, block(twice(0x1f, field('a')))), PROTOCOL, 'given twice'],
  ]),
  ['subscription identifier 0', subscribeWith(0x0b, 0), PROTOCOL, 'is 0'],
  ['two subscription identifiers', subscribeWith(twice(0x0b, 1)), PROTOCOL, 'is given twice'],
  ['Retain Handling 3', packet(0x82, ID, 0, field('t'), 0x30), PROTOCOL, 'retain handling 3'],
  ['No Local on a shared filter [MQTT-3.8.3-4]', packet(0x82, ID, 0, field('$share/g/t'), 4), PROTOCOL, 'No Local'],
  ['UNSUBSCRIBE with an identifier', packet(0xa2, ID, block(0x0b, 1), field('t')), MALFORMED, 'does not belong'],
  ['DISCONNECT with an unknown reason [MQTT-3.14.2-1]', packet(0xe0, 0x55), MALFORMED, 'DISCONNECT'],
  ['DISCONNECT with an expiry, after none', packet(0xe0, 0, block(0x11, uint32(1))), PROTOCOL, 'was 0 in CONNECT'],
]

const connectOf = (version, flags, properties, ...payload) =>
  packet(0x10, field('MQTT'), version, flags, uint16(0), version === 5 ? block(properties) : [], payload)
const C = field('c')

function connects(version) {
  const flagged = (flags, ...payload) => connectOf(version, flags, [], payload)
  const will = (topic) => [version === 5 ? block() : [], field(topic), field('gone')]
  return [
    ['the reserved flag [MQTT-3.1.2-3]', flagged(0x03, C), MALFORMED, 'reserved bit'],
    ['will QoS 3 [MQTT-3.1.2-12]', flagged(0x1e, C, will('t')), MALFORMED, 'will QoS 3'],
    ['a will QoS with no will [MQTT-3.1.2-11]', flagged(0x0a, C), MALFORMED, 'without a will'],
    ['Will Retain with no will [MQTT-3.1.2-13]', flagged(0x22, C), MALFORMED, 'without a will'],
    ['a flagged will missing [MQTT-3.1.2-9]', flagged(0x06, C), MALFORMED, 'runs past the end'],
    ['a flagged user name missing [MQTT-3.1.2-17]', flagged(0x82, C), MALFORMED, 'the user name'],
    ['a flagged password missing [MQTT-3.1.2-19]', flagged(0xc2, C, field('u')), MALFORMED, 'the password'],
    ['an unflagged user name [MQTT-3.1.2-16]', flagged(0x02, C, field('u')), MALFORMED, 'follows the last field'],
    ['no client id [MQTT-3.1.3-3]', flagged(0x02), MALFORMED, 'the client id'],
    ['a wildcard in the will topic', flagged(0x06, C, will('#')), 0x90, 'the will topic'],
    ['an empty will topic', flagged(0x06, C, will('')), 0x90, 'the will topic'],
    ...BAD_NAMES.flatMap(([name, text, why]) => [
      [`a client id with ${name} [MQTT-3.1.3-4]`, flagged(0x02, field(text)), MALFORMED, why],
      [`a user name with ${name} [MQTT-3.1.3-12]`, flagged(0x82, C, field(text)), MALFORMED, why],
    ]),
    ...BAD_TEXT.map(([name, text, why]) => [`a will topic with ${name}`, flagged(6, C, will(text)), MALFORMED, why]),
  ]
}

const connectWith = (...properties) => connectOf(5, 0x02, properties, C)
const CONNECTS_OF_5 = [
  ['Receive Maximum 0', connectWith(0x21, uint16(0)), PROTOCOL, 'receive maximum'],
  ['Maximum Packet Size 0', connectWith(0x27, uint32(0)), PROTOCOL, 'maximum packet size'],
  ['Request Problem Information 2', connectWith(0x17, 2), PROTOCOL, 'neither 0 nor 1'],
  ['Request Response Information 2', connectWith(0x19, 2), PROTOCOL, 'neither 0 nor 1'],
  ['two session expiries', connectWith(twice(0x11, uint32(1))), PROTOCOL, 'is given twice'],
  ['authentication data alone', connectWith(0x16, field('x')), PROTOCOL, 'has no authentication method'],
  ['an authentication method [MQTT-4.12.0-1]', connectWith(0x15, field('SCRAM')), 0x8c, 'enhanced authentication'],
  ['an alias on the will', connectOf(5, 6, [], C, block(0x23, ID), field('t'), field()), MALFORMED, 'does not belong'],
]

const OPENINGS = [
  ['PINGREQ before CONNECT [MQTT-3.1.0-1]', packet(0xc0), undefined, 'the first packet must be'],
  ['PUBLISH before CONNECT [MQTT-3.1.0-1]', packet(0x30, field('t')), undefined, 'the first packet must be'],
  ['CONNECT with flags', packet(0x11, field('MQTT')), undefined, 'has the wrong flags'],
  ['another protocol name [MQTT-3.1.2-1]', packet(0x10, field('AMQP'), 4), undefined, 'neither MQTT nor MQIsdp'],
  ['protocol level 6 [MQTT-3.1.2-2]', packet(0x10, field('MQTT'), 6), 1, 'not a version of MQTT'],
  ['the name of 3.1 with the level of 3.1.1', packet(0x10, field('MQIsdp'), 4), 1, 'not a version of MQIsdp'],
  [
    'a password alone [MQTT-3.1.2-22 of 3.1.1]',
    connectOf(4, 0x42, [], C, field('p')),
    undefined,
    'without a user name',
  ],
  ['a CONNECT past 256 KiB', bytes(0x10, 0x80, 0x80, 0x10), undefined, 'before login'],
  ['HTTP', bytes('GET / HTTP/1.1\r\n\r\n'), undefined, 'speaks HTTP'],
  ['TLS', bytes(0x16, 0x03, 0x01, 0, 0), undefined, 'speaks TLS'],
]

/** Sends each row to one broker on a connection of its own, followed by a PUBLISH that must not be read. */
function refuses(name, rows, { version, connected, answer }) {
  test(name, async () => {
    const { hub, port, logged } = await startHub()
    // The log deduplicates similar lines, so capture each one as it is logged.
    const warn = vi.spyOn(hub.log, 'warn')
    const bystander = await connect(port)
    await bystander.subscribe('#')
    for (const [what, sent, code, why] of rows) {
      const client = await (connected ? connect(port, { version }) : open(port, version))
      client.send(sent, client.message('t', 'unread'))
      expect.soft(await client.closed(), what).toMatchObject(answer(code))
      expect.soft(warn.mock.calls.at(-1)?.[0].why, what).toContain(why)
      warn.mockClear()
    }
    expect(logged.join('')).toContain(rows[0][3])
    await bystander.publish('t', 'unharmed')
    expect(texts(await bystander.receive())).toEqual(['unharmed'])
  })
}

describe('a bad packet closes its connection alone, and the log says why [MQTT-4.13.1-1] [MQTT-4.8.0-1 of 3.1.1]', () => {
  const answerWith = (cmd) => (reasonCode) => [{ cmd, reasonCode }]
  const silent = () => []
  refuses('5.0', [...inEveryVersion(0), ...IN_5], { version: 5, connected: true, answer: answerWith('disconnect') })
  refuses('3.1.1', [...inEveryVersion([]), ...IN_311], { version: 4, connected: true, answer: silent })
  refuses('CONNECT of 5.0 [MQTT-3.1.4-1] [MQTT-3.1.4-6]', [...connects(5), ...CONNECTS_OF_5], {
    version: 5,
    answer: answerWith('connack'),
  })
  refuses('CONNECT of 3.1.1 [MQTT-3.1.4-1 of 3.1.1] [MQTT-3.1.4-5 of 3.1.1]', connects(4), {
    version: 4,
    answer: silent,
  })
  refuses('other openings', OPENINGS, {
    version: 4,
    answer: (returnCode) => (returnCode ? [{ cmd: 'connack', returnCode }] : []),
  })
})
