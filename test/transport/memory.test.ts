import { randomBytes } from 'node:crypto'
import { describe, expect, test } from 'vitest'
import { KIB, MIB } from '../broker/support.js'
import { serverCertificate } from '../support/certificates.js'
import { eventually, startHub } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { connect, connectPacket, numbers, RawClient } from '../support/raw-client.js'
import { dial } from './harness.js'

const PAYLOAD = randomBytes(12 * MIB)

async function start(transport, settings = {}) {
  const pki = ['tls', 'wss'].includes(transport) ? serverCertificate() : {}
  const listen = ['tcp://127.0.0.1:0', `${transport}://127.0.0.1:0`]
  const hub = await startHub({ listen, ...(pki.certificate && { certificate: pki.certificate }), ...settings })
  async function join() {
    const link = await dial(transport, Number(new URL(hub.urls[1]).port), { ca: pki.authority?.pem.cert })
    const client = new RawClient(link.stream, 5)
    client.send(connectPacket())
    await client.next('connack')
    return Object.assign(client, { link })
  }
  return { ...hub, join }
}

describe.each(lacks('openssl') ? ['ws'] : ['tls', 'ws', 'wss'])('over %s', (transport) => {
  test('late readers are handed a large message in slices, and get it whole', async () => {
    const { broker, port, join } = await start(transport)
    const clients = [await join(), await join()]
    for (const client of clients) await client.subscribe('t', 0)
    for (const { socket } of clients) socket.pause()
    let most = 0
    broker.events.bytesSent.on(({ wire }, _bytes, start, end) => {
      most = Math.max(most, wire.buffered + end - start)
    })
    await (await connect(port)).publish('t', PAYLOAD)
    expect(broker.transit.bytes).toBeLessThan(PAYLOAD.length + MIB)
    for (const { socket } of clients) socket.resume()
    for (const client of clients) expect((await client.next()).payload.equals(PAYLOAD)).toBe(true)
    expect(most).toBeLessThanOrEqual(256 * KIB)
    await eventually(() => expect(broker.transit.bytes).toBe(0))
  })
})

describe('a WebSocket', () => {
  const SMALL_MACHINE = { limits: { memory: '4m' }, message: { length: { max: '2m' } } }

  test('counts its unfinished message against limits.memory', async () => {
    const { broker, join } = await start('ws', SMALL_MACHINE)
    const clients = await Promise.all(numbers(5).map(join))
    for (const { link } of clients) link.webSocket.send(Buffer.alloc(1.5 * MIB), { fin: false })
    await eventually(() => expect(broker.counters.endings['memory-limit']).toBeGreaterThanOrEqual(3))
    expect(broker.transit.bytes).toBeLessThanOrEqual(4 * MIB)
    for (const { socket } of clients) socket.destroy()
    await eventually(() => expect(broker.transit.bytes).toBe(0))
  })

  test('counts no ping as part of a message', async () => {
    const { broker, join } = await start('ws')
    const { link } = await join()
    let pongs = 0
    link.webSocket.on('pong', () => pongs++)
    for (const text of numbers(100)) link.webSocket.ping(text)
    await eventually(() => expect([pongs, broker.transit.bytes]).toEqual([100, 0]))
  })

  test('hands over a huge message without growing the arena', async () => {
    const { broker, port, join } = await start('ws')
    const [publisher, subscriber] = [await join(), await connect(port)]
    await subscriber.subscribe('t', 0)
    let outgrown = false
    broker.events.routed.on(() => {
      outgrown ||= broker.turn.arena.outgrown
    })
    await publisher.publishAll('t', ['before', PAYLOAD, 'after'])
    const [before, large, after] = await subscriber.take(3)
    expect([before.text, large.payload.equals(PAYLOAD), after.text, outgrown]).toEqual(['before', true, 'after', false])
  })
})
