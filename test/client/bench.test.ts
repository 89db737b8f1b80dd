import { describe, expect, it } from 'vitest'
import { bench } from '../../src/client/bench/bench.js'
import { targetOf } from '../../src/client/target.js'
import { startEdge, startMosquitto, startScripted } from '../bridge/support.js'
import { serverCertificate } from '../support/certificates.js'
import { hubctl } from '../support/cli.js'
import { eventually, startHub } from '../support/hub.js'
import { lacks } from '../support/programs.js'

const LOAD = { shape: 'pairs', clients: 3, messages: 1000, qos: 1, size: 64, window: 50, batch: 7, topics: 4 }

function run(url, load = {}, { subUrl = url, ...login } = {}) {
  const [target, subTarget] = [url, subUrl].map((each) => targetOf(each, { version: 5, ...login }))
  return bench(
    { ...LOAD, persistent: false, prefix: 'b', subPrefix: 'b', patience: 20_000, ...load },
    { target, subTarget },
  )
}

describe('bench', () => {
  it.each([
    ['tcp', 'pairs', 0, 1000, 3],
    ['ssl', 'fan-in', 1, 1000, 4],
    ['ws', 'fan-out', 2, 3000, 5],
    ['wss', 'connections', 0, 3, 5],
  ])('over %s runs %s at QoS %i, and leaves no session', async (scheme, shape, qos, completed, version) => {
    const { certificate, authority } = serverCertificate()
    const { url, broker } = await startHub({ listen: [`${scheme}://127.0.0.1:0`], certificate })
    const result = await run(url, { shape, qos, persistent: true }, { version, certificate: { ca: authority.cert } })
    expect(result).toMatchObject({ ok: true, expected: completed, completed })
    await eventually(() => expect(broker.sessions.size).toBe(0))
  })

  it('measures across a bridge', async () => {
    const cloud = await startHub()
    const edge = await startEdge(cloud.url, { out: [{ topic: 'b/#', prefix: 'x/' }] })
    expect(await run(edge.url, { subPrefix: 'x/b' }, { subUrl: cloud.url })).toMatchObject({
      ok: true,
      completed: 1000,
    })
  })

  it.skipIf(lacks('mosquitto'))("keeps within Mosquitto's Receive Maximum", async () => {
    expect(await run((await startMosquitto()).url, { qos: 2 })).toMatchObject({ ok: true, completed: 1000 })
  })

  const flipped = (packet) => ({ ...packet, payload: Buffer.from(packet.payload).fill(packet.payload[40] ^ 1, 40, 41) })
  it.each([
    ['lost', () => []],
    ['repeated', (packet) => [packet, packet]],
    ['corrupt', (packet) => [flipped(packet)]],
    ['corrupt', (packet) => [{ ...packet, topic: 'b/0/1' }]],
    ['reordered', (packet, before) => [packet, before]],
  ])('finds the one message that a broker has %s', async (fault, spoil) => {
    const seen = []
    // The subscriber connects last.
    const remote = await startScripted({
      onPublish(packet) {
        const number = packet.payload.readInt32LE(4)
        seen[number] = packet
        if (number === 4 && fault === 'reordered') return
        for (const each of number === 5 ? spoil(packet, seen[4]) : [packet]) remote.link.send(each)
      },
    })
    const load = { clients: 1, messages: 20, qos: 0, topics: 1, patience: fault === 'lost' ? 2000 : 20_000 }
    const none = { lost: 0, repeated: 0, corrupt: 0, reordered: 0 }
    expect(await run(remote.url, load)).toMatchObject({ ok: false, ...none, [fault]: 1 })
  })

  it('reports as JSON, and exits 1 if the broker refuses', async () => {
    const { reload } = await startHub()
    const { stdout } = await hubctl(['bench', '--messages', '500', '--json'])
    expect(JSON.parse(stdout)).toMatchObject({ ok: true, completed: 500, latencyMs: { p99: expect.any(Number) } })
    await reload({ anonymous: { permissions: [{ action: 'sub', permit: ['#'] }] } })
    expect(await hubctl(['bench', '-q', '1'])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('not authorized'),
    })
  })
})
