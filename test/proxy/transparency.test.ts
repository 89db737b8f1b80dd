import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { Duplex } from 'node:stream'
import { setImmediate as nextTurn } from 'node:timers/promises'
import fc from 'fast-check'
import mqttPacket from 'mqtt-packet'
import { describe, expect, it } from 'vitest'
import { WebSocket } from 'ws'
import { Coping } from '../../src/proxy/faults/coping.js'
import { LinkFaults } from '../../src/proxy/faults/link-faults.js'
import { parseFault } from '../../src/proxy/faults/rules.js'
import { FaultSchedule } from '../../src/proxy/faults/schedule.js'
import { Link } from '../../src/proxy/link.js'
import { Watcher } from '../../src/proxy/watch/watcher.js'
import { freePort } from '../bridge/support.js'
import { serverCertificate } from '../support/certificates.js'
import { connectClient, eventually, startHub } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { connectPacket } from '../support/raw-client.js'
import { openSocket, startProxy, startRawServer } from './support.js'

/** A conversation, as `[direction, bytes]`, with each kind of packet. */
function conversation(version) {
  const v5 = (properties) => (version === 5 ? { properties } : {})
  const message = { cmd: 'publish', topic: 'a/b', payload: 'x'.repeat(130), qos: 2, messageId: 2 }
  const steps = [
    [
      'in',
      connectPacket({ version, clientId: 'c', username: 'u', password: 'secret', will: { topic: 'w', payload: 'p' } }),
    ],
    ...(version === 5 ? ['out', 'in'] : []).map((way) => [
      way,
      {
        cmd: 'auth',
        reasonCode: 0x18,
        properties: { authenticationMethod: 'm', authenticationData: Buffer.from('secret') },
      },
    ]),
    ['out', { cmd: 'connack', reasonCode: 0, returnCode: 0, sessionPresent: false }],
    ['in', { cmd: 'subscribe', messageId: 1, subscriptions: [{ topic: 'a/#', qos: 1 }] }],
    ['out', { cmd: 'suback', messageId: 1, granted: [1] }],
    ['in', { ...message, ...v5({ topicAlias: 1, contentType: 't' }) }],
    ['out', { cmd: 'pubrec', messageId: 2 }],
    ['in', { cmd: 'pubrel', messageId: 2 }],
    ['out', { cmd: 'pubcomp', messageId: 2 }],
    ['out', { ...message, qos: 1, ...v5({ subscriptionIdentifier: [3, 300] }) }],
    ['in', { cmd: 'puback', messageId: 2 }],
    ['in', { cmd: 'pingreq' }],
    ['out', { cmd: 'pingresp' }],
    ['in', { cmd: 'unsubscribe', messageId: 3, unsubscriptions: ['a/#'] }],
    ['out', { cmd: 'unsuback', messageId: 3, granted: [0] }],
    ['in', { cmd: 'disconnect' }],
  ]
  return steps.map(([way, packet]) => [way, mqttPacket.generate(packet, { protocolVersion: version })])
}

/** Runs the reads through a link in memory, where they stay split as given. */
async function relay(reads, withFaults) {
  const passed = { in: [], out: [] }
  const lines = []
  const watcher = new Watcher('proxy', { take: (line) => lines.push(line), demand: () => 'packets' })
  const peer = { address: '127.0.0.1', port: 1, listener: 'tcp://127.0.0.1:2' }
  const write = (bytes, start, end) => passed.out.push(Buffer.from(bytes.subarray(start, end)))
  const wire = { peer, buffered: 0, write, pause() {}, resume() {}, close() {} }
  const upstream = new Duplex({ read() {}, write: (bytes, _, done) => done(void passed.in.push(bytes)) })
  const link = new Link(
    wire,
    watcher.tap(peer, () => false),
    () => {},
  )
  const schedule = new FaultSchedule([parseFault('drop,after=1000000')], 1)
  if (withFaults) link.interceptor = new LinkFaults({ schedule, coping: new Coping(), report() {} }, link, {})
  await link.open(async () => ({ stream: upstream, write: (bytes) => upstream.write(Buffer.from(bytes)) }))
  await nextTurn()
  for (const [way, bytes] of reads) {
    const reused = Buffer.from(bytes)
    if (way === 'out') upstream.emit('data', reused)
    else link.received(reused, reused.length)
    reused.fill(0xee)
  }
  link.closed('closed')
  upstream.destroy()
  await once(upstream, 'close')
  watcher.stop()
  return { in: Buffer.concat(passed.in), out: Buffer.concat(passed.out), lines }
}

const sent = (reads, way) => Buffer.concat(reads.filter(([each]) => each === way).map(([, bytes]) => bytes))
const meaning = (lines) =>
  lines.map(({ type, packet, topic, outcome, payload }) => [type, packet, topic, outcome, payload])

function expectSameBytes(result, reads) {
  for (const way of ['in', 'out']) expect(result[way].toString('hex')).toBe(sent(reads, way).toString('hex'))
}

describe.each([false, true])('the bytes, with a fault rule that never strikes: %s', (withFaults) => {
  it.each([3, 4, 5])('are equal at every split, and so are the events, on version %i', async (version) => {
    const reads = conversation(version)
    const whole = await relay(reads, withFaults)
    expect(whole.lines).toContainEqual(
      expect.objectContaining({
        type: 'message',
        topic: 'a/b',
        deliveries: [expect.objectContaining({ outcome: 'sent' })],
      }),
    )
    expect(JSON.stringify(whole.lines)).not.toContain('secret')
    const splits = reads.flatMap(([way, bytes], index) =>
      [...bytes.keys()]
        .slice(1)
        .map((at) => reads.toSpliced(index, 1, [way, bytes.subarray(0, at)], [way, bytes.subarray(at)])),
    )
    const byteByByte = reads.flatMap(([way, bytes]) => [...bytes].map((byte) => [way, Buffer.of(byte)]))
    for (const split of [...splits, byteByByte]) {
      const result = await relay(split, withFaults)
      expectSameBytes(result, reads)
      expect(meaning(result.lines)).toEqual(meaning(whole.lines))
    }
  })

  it('are equal whatever is damaged, and wherever the reads are split', async () => {
    const changes = fc.array(fc.record({ read: fc.nat(), at: fc.nat(), byte: fc.nat(255), split: fc.boolean() }))
    const property = fc.asyncProperty(fc.constantFrom(3, 4, 5), changes, async (version, edits) => {
      const reads = conversation(version)
      for (const { read, at, byte, split } of edits) {
        const [way, bytes] = reads[read % reads.length]
        const cut = at % bytes.length
        if (!split) bytes[cut] = byte
        else if (cut > 0)
          reads.splice(read % reads.length, 1, [way, bytes.subarray(0, cut)], [way, bytes.subarray(cut)])
      }
      expectSameBytes(await relay(reads, withFaults), reads)
    })
    await fc.assert(property, { seed: 17, numRuns: 400 })
  })

  it('are equal for a packet that is too large to keep', async () => {
    const [connect, connack] = conversation(4)
    const large = mqttPacket.generate({ cmd: 'publish', topic: 't', payload: Buffer.alloc(3_000_000, 'abc') })
    const pieces = Array.from({ length: 61 }, (_, index) => [
      'in',
      large.subarray(index * 50_000, (index + 1) * 50_000),
    ])
    const result = await relay([connect, connack, ...pieces], withFaults)
    expect(result.in.equals(Buffer.concat([connect[1], large]))).toBe(true)
    const message = result.lines.find(({ type }) => type === 'message')
    expect(message).toMatchObject({ size: 3_000_000, preview: expect.stringMatching(/^abcabc/) })
  })
})

describe('over sockets', () => {
  async function pair(options) {
    const server = await startRawServer({ allowHalfOpen: true })
    const proxy = await startProxy(server.url, options)
    const client = await openSocket(proxy.port, { allowHalfOpen: true })
    return { proxy, client, broker: await server.accept() }
  }

  async function readAll(socket) {
    const chunks = []
    await once(
      socket.on('data', (chunk) => chunks.push(chunk)),
      'end',
    )
    return Buffer.concat(chunks)
  }

  it("passes on a client's half-close, and the broker's last words after it", async () => {
    const { client, broker } = await pair()
    client.end('not MQTT')
    expect(String(await readAll(broker))).toBe('not MQTT')
    broker.end('nor this')
    expect(String(await readAll(client))).toBe('nor this')
  })

  it.each(['client', 'broker'])('holds the sender back while the %s does not read, and says so', async (side) => {
    const { proxy, client, broker } = await pair()
    const [sender, reader] = side === 'client' ? [broker, client] : [client, broker]
    const block = Buffer.alloc(1024 * 1024, 0xff)
    let taken = 0
    const sendNext = () => (taken++ < 200 ? sender.write(block, sendNext) : sender.end())
    sendNext()
    await eventually(() =>
      expect(proxy.stalls).toMatchObject([{ side, summary: expect.stringContaining('stopped reading') }]),
    )
    expect(taken).toBeLessThan(200)
    let read = 0
    await once(
      reader.on('data', ({ length }) => (read += length)),
      'end',
    )
    expect(read).toBe(200 * block.length)
  })

  it('closes a client when nothing listens upstream, and says why', async () => {
    const proxy = await startProxy(`mqtt://127.0.0.1:${await freePort()}`)
    await readAll(await openSocket(proxy.port))
    await proxy.line({
      type: 'refused',
      code: 'broker-unreachable',
      reason: expect.stringContaining('nothing listens'),
    })
  })

  it('keeps a foreign web page from the broker, unless it is listed', async () => {
    const server = await startRawServer()
    const proxy = await startProxy(server.url, { listen: 'ws://127.0.0.1:0', origins: ['https://listed.example'] })
    await once(new WebSocket(proxy.url, 'mqtt', { origin: 'https://other.example' }), 'close')
    await proxy.line({ type: 'refused', reason: expect.stringContaining('https://other.example') })
    const listed = new WebSocket(proxy.url, 'mqtt', { origin: 'https://listed.example' })
    await once(listed, 'open')
    listed.send(Buffer.from('listed'), () => listed.close())
    expect(String(await readAll(await server.accept()))).toBe('listed')
  })

  it("sends a PROXY header with the client's address first", async () => {
    const { proxy, client, broker } = await pair({ proxyHeader: true })
    const { localPort } = client
    client.end('hello')
    expect(String(await readAll(broker))).toBe(`PROXY TCP4 127.0.0.1 127.0.0.1 ${localPort} ${proxy.port}\r\nhello`)
  })
})

describe.skipIf(lacks('openssl'))('transports', () => {
  const SCHEMES = ['tcp', 'ssl', 'ws', 'wss']

  it.each([false, true])(
    'joins each to each, with a client certificate, and a PROXY header: %s',
    async (proxyHeader) => {
      const { authority, certificate } = serverCertificate()
      const listen = SCHEMES.map((scheme) => ({
        url: `${scheme}://127.0.0.1:0`,
        ...(scheme === 'ssl' || scheme === 'wss' ? { requireCertificate: true } : {}),
        ...(proxyHeader ? { proxies: ['127.0.0.1/32'] } : {}),
      }))
      const anonymous = {
        permissions: [
          { action: 'pub', permit: ['#'] },
          { action: 'sub', permit: ['#'] },
        ],
      }
      const hub = await startHub({ listen, certificate, anonymous })
      const { cert, key } = authority.client('proxy')
      for (const [index, upstream] of hub.urls.entries()) {
        for (const scheme of SCHEMES) {
          const tls = index % 2 === 1 ? { ca: authority.cert, cert, key } : undefined
          const own = { cert: certificate.cert, key: certificate.key }
          const proxy = await startProxy(upstream, {
            listen: `${scheme}://127.0.0.1:0`,
            certificate: own,
            tls,
            proxyHeader,
          })
          const client = await connectClient(proxy.url, { ca: readFileSync(authority.cert) })
          const payload = Buffer.alloc(300_000, scheme + upstream)
          await client.subscribeAsync('t', { qos: 1 })
          const echoed = once(client, 'message')
          await client.publishAsync('t', payload, { qos: 1 })
          expect((await echoed)[1].equals(payload)).toBe(true)
          await client.endAsync()
          await proxy.line({ type: 'disconnected', code: 'disconnect' })
        }
      }
    },
  )
})
