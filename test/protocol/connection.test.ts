import { describe, expect, test } from 'vitest'
import { eventually, startHub } from '../support/hub.js'
import { attempt, connect, connectPacket, open, persistent, texts, VERSIONS } from '../support/raw-client.js'
import { field, packet, uint16 } from './bytes.js'

const everything = ['pub', 'sub'].map((action) => ({ action, permit: ['#'], deny: ['secret/#'] }))
const principals = ['ann', 'bob'].map((username) => ({ username, password: 'pw', permissions: everything }))
const ANN = { username: 'ann', password: 'pw' }

describe('CONNECT', () => {
  test.each(VERSIONS)(
    '$name: packets behind it wait for the login, and CONNACK comes first [MQTT-3.2.0-1] [MQTT-3.12.4-1]',
    async ({ version }) => {
      const client = await open((await startHub({ principals })).port, version)
      const subscribe = { cmd: 'subscribe', messageId: 5, subscriptions: [{ topic: 't', qos: 0 }] }
      client.send(connectPacket({ version, ...ANN }), subscribe, client.message('t', 'x'), { cmd: 'pingreq' })
      for (const cmd of ['connack', 'suback', 'publish', 'puback', 'pingresp'])
        expect((await client.next()).cmd).toBe(cmd)
    },
  )

  test.each([
    ['a wrong password', { ...ANN, password: 'no' }, 0x86, 4],
    ['an unknown user', { ...ANN, username: 'eve' }, 0x86, 4],
    ['no user name', {}, 0x87, 5],
    ['a will outside the permits', { ...ANN, will: { topic: 'secret/x', payload: '' } }, 0x87, 5],
    ["another user's client id", { ...ANN, username: 'bob', clientId: 'owned' }, 0x87, 5],
  ])(
    '%s is refused, with no Session Present [MQTT-3.2.2-6] [MQTT-3.2.2-7] [MQTT-3.2.2-4 of 3.1.1]',
    async (_name, options, reasonCode, returnCode) => {
      const { port } = await startHub({ principals })
      const owner = await connect(port, persistent('owned', ANN))
      for (const [version, code] of [
        [5, { reasonCode }],
        [4, { returnCode }],
      ]) {
        const client = await attempt(port, { version, ...options })
        expect(client.connack).toMatchObject({ ...code, sessionPresent: false })
        expect(await client.closed()).toEqual([])
      }
      await owner.expectNothing()
    },
  )

  test('an empty client id gets one of its own [MQTT-3.1.3-6] [MQTT-3.1.3-7] [MQTT-3.2.2-16]', async () => {
    const { port } = await startHub()
    const first = await connect(port, persistent('', { clean: true }))
    const others = [await connect(port, { clientId: '' }), await connect(port, { clientId: '', version: 4 })]
    await first.disconnect()
    expect(
      (await connect(port, persistent(first.connack.properties.assignedClientIdentifier))).connack.sessionPresent,
    ).toBe(true)
    for (const other of others) await other.expectNothing()
  })

  test.each([
    ['3.1.1 with a kept session [MQTT-3.1.3-8 of 3.1.1]', [field('MQTT'), 4, 0]],
    ['3.1', [field('MQIsdp'), 3, 2]],
  ])('an empty client id is refused in %s', async (_name, opening) => {
    const client = await open((await startHub()).port, 4)
    client.send(packet(0x10, opening, uint16(0), field()))
    expect(await client.closed()).toMatchObject([{ cmd: 'connack', returnCode: 2 }])
  })

  test.each(VERSIONS)('$name: a client id may be long, and in any script [MQTT-3.1.3-5]', async ({ version }) => {
    const { broker, port } = await startHub()
    const ids = ['a', '0123456789abcdefghijXYZ', 'é/+ 日本#', 'x'.repeat(65_535)]
    for (const clientId of ids) await connect(port, { version, clientId })
    expect([...broker.sessions].map(({ clientId }) => clientId)).toEqual(ids)
  })

  test('CONNACK states our limits, and nothing that was not asked for [MQTT-3.1.2-28]', async () => {
    expect((await connect((await startHub()).port)).connack.properties).toEqual({
      receiveMaximum: 32_768,
      maximumPacketSize: 16 * 1024 * 1024,
      topicAliasMaximum: 1024,
    })
    const { port } = await startHub({ limits: { unreleased: 65_535 }, message: { length: { max: 268_435_455 } } })
    expect((await connect(port)).connack.properties).toMatchObject({
      receiveMaximum: 65_535,
      maximumPacketSize: 268_435_455,
    })
  })

  test('a client too small for our CONNACK is refused, not served without one [MQTT-3.2.0-1]', async () => {
    const { port } = await startHub({ sessions: { keepalive: { max: '60s' } } })
    for (const [clientId, size] of [
      ['c', 19],
      ['', 45],
    ]) {
      const tried = (maximumPacketSize) => attempt(port, { clientId, properties: { maximumPacketSize } })
      expect((await tried(size - 1)).connack).toMatchObject({ cmd: 'connack', reasonCode: 0x95 })
      expect((await tried(size)).connack).toMatchObject({ cmd: 'connack', reasonCode: 0 })
    }
  })

  test('it must be complete within 10 s', async () => {
    const { broker, port, skip } = await startHub()
    const client = await open(port)
    client.send(Buffer.of(0x10, 50, 0))
    await eventually(() => expect(broker.counters.bytesReceived).toBe(3))
    await skip(10_001)
    expect(await client.closed()).toEqual([])
    expect(broker.counters.endings['connect-timeout']).toBe(1)
  })

  test('a Reason String is left out where it would not fit [MQTT-3.14.2-3]', async () => {
    const { port } = await startHub()
    for (const [maximumPacketSize, properties] of [
      [200, { reasonString: expect.stringContaining('PINGREQ') }],
      [30, undefined],
    ]) {
      const client = await connect(port, { properties: { maximumPacketSize } })
      client.send(packet(0xc0, 0))
      expect((await client.closed()).map(({ reasonCode, properties }) => [reasonCode, properties])).toEqual([
        [0x81, properties],
      ])
    }
  })
})

describe('keepalive', () => {
  test.each(VERSIONS)(
    '$name: one and a half periods of silence end it [MQTT-3.1.2-22] [MQTT-3.1.2-24 of 3.1.1]',
    async ({ version }) => {
      const { port, skip } = await startHub()
      const [client, unwatched] = [await connect(port, { version, keepalive: 100 }), await connect(port, { version })]
      for (const _ of [1, 2]) {
        await skip(135_000)
        await client.ping()
      }
      await skip(150_001)
      expect(await client.closed()).toMatchObject(version === 5 ? [{ reasonCode: 0x8d }] : [])
      await unwatched.ping()
    },
  )

  test('any byte counts, so a packet may take longer than the keepalive to arrive', async () => {
    const { broker, port, skip } = await startHub()
    const client = await connect(port, { keepalive: 100, version: 4 })
    for (const byte of packet(0x32, field('t'), uint16(1))) {
      const before = broker.counters.bytesReceived
      await skip(100_000)
      client.send(Buffer.of(byte))
      await eventually(() => expect(broker.counters.bytesReceived).toBe(before + 1))
    }
    expect(await client.next()).toMatchObject({ cmd: 'puback' })
  })

  test('a cap is announced to 5.0 and enforced [MQTT-3.2.2-21] [MQTT-3.2.2-22]', async () => {
    const { port, skip } = await startHub({ sessions: { keepalive: { max: '60s' } } })
    const clients = await Promise.all([0, 600, 50].map((keepalive) => connect(port, { keepalive })))
    expect(clients.map(({ connack }) => connack.properties.serverKeepAlive)).toEqual([60, 60, undefined])
    await skip(90_001)
    for (const client of clients) expect(await client.closed()).toMatchObject([{ reasonCode: 0x8d }])
  })

  test.each([3_600_000, -3_600_000])('a wall clock that jumps by %i ms ends no connection or session', async (jump) => {
    const { port, clock, skip } = await startHub()
    const brief = persistent('s', { properties: { sessionExpiryInterval: 600 } })
    await (await connect(port, brief)).disconnect()
    const client = await connect(port, { keepalive: 60 })
    clock.skipped.wall += jump
    await skip(0)
    await client.expectNothing()
    expect((await connect(port, brief)).connack.sessionPresent).toBe(true)
  })
})

describe('answers', () => {
  test.each([
    [5, [2, 0x87, 0, 0x8f], [0, 0x11]],
    [4, [2, 0x80, 0, 0x80], undefined],
  ])(
    'version %i: one code for each filter, in order [MQTT-3.8.4-2] [MQTT-3.8.4-6] [MQTT-3.9.3-1] [MQTT-3.10.4-5] [MQTT-3.11.3-1]',
    async (version, granted, removed) => {
      const client = await connect((await startHub({ principals })).port, { version, ...ANN })
      const subscriptions = Object.entries({ a: 2, 'secret/x': 1, b: 0, ['/'.repeat(128)]: 1 }).map(([topic, qos]) => ({
        topic,
        qos,
      }))
      client.send({ cmd: 'subscribe', messageId: 65_535, subscriptions })
      expect(await client.next()).toMatchObject({ cmd: 'suback', messageId: 65_535, granted })
      client.send({ cmd: 'unsubscribe', messageId: 256, unsubscriptions: ['a', 'never'] })
      const unsuback = await client.next()
      expect([unsuback.cmd, unsuback.messageId, unsuback.granted]).toEqual(['unsuback', 256, removed])
    },
  )

  test.each([1, 2])(
    'QoS %i: 5.0 gets the outcome as a reason code; 3.1.1 is acknowledged and stays [MQTT-3.3.4-1] [MQTT-3.3.5-2 of 3.1.1]',
    async (qos) => {
      const { port, logged } = await startHub({ principals })
      const [modern, old, subscriber] = await Promise.all(
        [5, 4, 5].map((version) => connect(port, { version, ...ANN })),
      )
      await subscriber.subscribe('+/x', 0)
      for (const [topic, code] of Object.entries({ 'secret/x': 0x87, '$SYS/x': 0x87, unheard: 0x10, 'heard/x': 0 })) {
        // One id for all: a refused QoS 2 message does not hold it. [MQTT-4.3.3-9]
        expect((await modern.publish(topic, topic, { qos, messageId: 1 })).reasonCode).toBe(code)
        await old.publish(topic, topic, { qos })
      }
      expect(texts(await subscriber.receive(2))).toEqual(['heard/x', 'heard/x'])
      expect(logged.join('')).toMatch(/publish denied.*secret\/x/)
    },
  )

  test('stray acks are tolerated and counted, and PUBREC and PUBREL are answered [MQTT-4.3.3-11]', async () => {
    const { broker, port } = await startHub()
    const client = await connect(port)
    client.send(...['puback', 'pubcomp', 'pubrec', 'pubrel'].map((cmd) => ({ cmd, messageId: 9 })))
    for (const cmd of ['pubrel', 'pubcomp'])
      expect(await client.next()).toMatchObject({ cmd, messageId: 9, reasonCode: 0x92 })
    expect([...broker.counters.strayAcks.subarray(4, 8)]).toEqual([1, 1, 1, 1])
  })

  test.each([
    [1, 'pubrec'],
    [1, 'pubcomp'],
    [2, 'puback'],
    [2, 'pubcomp'],
  ])('a QoS %i delivery answered by %s closes the connection', async (qos, cmd) => {
    const client = await connect((await startHub()).port)
    await client.subscribe('t', 2)
    await client.publish('t', 'x', { qos })
    client.send({ cmd, messageId: (await client.next()).messageId })
    expect(await client.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x82 }])
  })

  test('3.1 may mark a repeated SUBSCRIBE, UNSUBSCRIBE or PUBREL as a duplicate', async () => {
    const client = await connect((await startHub()).port, { version: 3 })
    client.send(packet(0x8a, uint16(1), field('t'), 0), packet(0xaa, uint16(2), field('t')), packet(0x6a, uint16(3)))
    for (const cmd of ['suback', 'unsuback', 'pubcomp']) expect((await client.next()).cmd).toBe(cmd)
  })

  test('nothing after DISCONNECT is read', async () => {
    const { port } = await startHub()
    const [subscriber, client] = [await connect(port), await connect(port)]
    await subscriber.subscribe('t')
    client.send({ cmd: 'disconnect' }, client.message('t', 'late'))
    expect(await client.closed()).toEqual([])
    await subscriber.expectNothing()
  })

  test("a publisher's aliases end with its connection [MQTT-3.3.2-7]", async () => {
    const { port } = await startHub()
    const properties = { topicAlias: 1 }
    await (await connect(port, persistent('p'))).publish('t', 'x', { properties })
    const resumed = await connect(port, persistent('p'))
    resumed.send(resumed.message('', 'x', { properties }))
    expect(await resumed.closed()).toMatchObject([{ reasonCode: 0x82 }])
  })
})
