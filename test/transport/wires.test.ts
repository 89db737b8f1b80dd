import { randomBytes } from 'node:crypto'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { LINGER_MS, TURN_BYTES } from '../../src/transport/base-wire.js'
import { lacks } from '../support/programs.js'
import { echo, expectEcho, startListeners, until } from './harness.js'

const MiB = 1024 * 1024
const transports = lacks('openssl') ? ['tcp', 'ws'] : ['tcp', 'tls', 'ws', 'wss']
const send = (wire, text) => wire.write(Buffer.from(text), 0, text.length, false)

async function turns(count) {
  for (let turn = 0; turn < count; turn++) await nextTurn()
}

describe.each(transports)('a %s wire', (transport) => {
  async function connected(options) {
    const hub = await startListeners(transport, options)
    const client = await hub.dial()
    return { hub, client, served: await hub.wire() }
  }

  test('knows its peer', async () => {
    const { hub, client, served } = await connected()
    const port = client.socket.localPort
    expect(served.wire.peer).toEqual({
      address: '127.0.0.1',
      port,
      listener: hub.url,
      loopback: true,
      rules: expect.objectContaining({ loopback: true }),
    })
    expect(hub.listeners.list()).toMatchObject([{ state: 'listening', connections: 1, accepted: 1 }])
  })

  test('carries a large stream both ways, unchanged', async () => {
    const { client } = await connected({ onBytes: echo })
    await expectEcho(client)
    const sent = randomBytes(12 * MiB)
    client.stream.write(sent)
    await until(() => expect(client.length).toBe(4 + sent.length))
    expect(client.bytes().subarray(4).equals(sent)).toBe(true)
  })

  test('copies what cannot leave at once, keeps its order, and says when it has drained', async () => {
    const { client, served } = await connected()
    const reused = Buffer.alloc(MiB + 2)
    const expected = []
    for (let round = 1; round <= 24; round++) {
      served.wire.write(reused.fill(0).fill(round, 1, MiB + 1), 1, MiB + 1, false)
      expected.push(Buffer.alloc(MiB, round))
    }
    expect(served.wire.buffered).toBeGreaterThan(0)
    expect(served.drains).toBe(0)
    await until(() => expect([client.length, served.wire.buffered]).toEqual([24 * MiB, 0]))
    expect(served.drains).toBeGreaterThan(0)
    expect(client.bytes().equals(Buffer.concat(expected))).toBe(true)
  })

  test('reads nothing while paused, and keeps the end of the stream for after its bytes', async () => {
    const { client, served } = await connected({ onAccept: ({ wire }) => wire.pause() })
    client.stream.end(Buffer.from('last words'))
    await turns(200)
    expect([served.length, served.closed]).toEqual([0, []])
    served.wire.resume()
    await until(() => expect(served.closed).toEqual(['connection closed by the client']))
    expect(served.bytes().toString()).toBe('last words')
  })

  test('gives others a turn while one client floods', async () => {
    let thisTurn = 0
    let most = 0
    const onBytes = (_, bytes) => {
      if (thisTurn === 0) setImmediate(() => (thisTurn = 0))
      thisTurn += bytes.length
      most = Math.max(most, thisTurn)
    }
    const { client, served } = await connected({ onBytes, onAccept: ({ wire }) => send(wire, 'hello') })
    for (let count = 0; count < 512; count++) client.stream.write(Buffer.alloc(32 * 1024))
    await until(() => expect(served.length).toBe(16 * MiB))
    expect(most).toBeLessThanOrEqual(2 * TURN_BYTES)
  })

  test('delivers its last bytes though the client is still sending', async () => {
    const onBytes = ({ wire }) => {
      wire.pause()
      send(wire, 'refused')
      wire.close()
    }
    const { hub, client, served } = await connected({ onBytes })
    client.stream.write(Buffer.from('x'))
    client.stream.write(Buffer.alloc(4 * MiB))
    await client.ended
    expect(client.bytes().toString()).toBe('refused')
    await until(() => expect(hub.listeners.list()[0].connections).toBe(0))
    expect(served.closed).toHaveLength(1)
    expect(client.errors.filter(({ code }) => code === 'ECONNRESET')).toEqual([])
  })

  test('a half-closing client gets all that was written to it', async () => {
    const { client, served } = await connected()
    served.wire.write(Buffer.alloc(16 * MiB), 0, 16 * MiB, true)
    client.socket.end()
    await client.ended
    expect(client.length).toBe(16 * MiB)
  })

  test('gives up on a client that will not take its last bytes', async () => {
    const { hub, client, served } = await connected()
    client.stream.pause()
    for (let count = 0; count < 32; count++) served.wire.write(Buffer.alloc(MiB), 0, MiB, true)
    vi.useFakeTimers({ toFake: ['setTimeout'] })
    onTestFinished(() => void vi.useRealTimers())
    served.wire.close()
    expect(served.closed).toEqual([])
    vi.advanceTimersByTime(LINGER_MS)
    expect([served.closed, hub.listeners.list()[0].connections]).toEqual([['closed by the broker'], 0])
  })

  test('ignores every call once it has ended', async () => {
    const { hub, client, served } = await connected()
    client.socket.destroy()
    await until(() => expect(hub.listeners.list()[0].connections).toBe(0))
    // The next client is likely to get the same descriptor.
    const next = await hub.dial()
    const { wire } = await hub.wire(1)
    send(served.wire, 'stale')
    for (const call of ['pause', 'resume', 'close']) served.wire[call]()
    send(wire, 'fresh')
    await until(() => expect(next.bytes().toString()).toBe('fresh'))
    expect(served.closed).toHaveLength(1)
  })

  test('stop ends open wires, and lets a closing one deliver', async () => {
    const { hub, client, served } = await connected()
    const idle = await hub.dial()
    const open = await hub.wire(1)
    send(served.wire, 'goodbye')
    served.wire.close()
    await Promise.all([hub.listeners.stop(), client.ended, idle.ended])
    expect(open.closed).toEqual(['the broker stopped'])
    expect(client.bytes().toString()).toBe('goodbye')
    expect(hub.listeners.list()).toMatchObject([{ state: 'stopped', connections: 0 }])
  })
})

describe.each(transports.filter((name) => !name.startsWith('ws')))('a %s wire', (transport) => {
  test('answers a client that half-closes with its request', async () => {
    const onBytes = ({ wire }) => setImmediate(() => send(wire, 'answer'))
    const client = await (await startListeners(transport, { onBytes })).dial({ allowHalfOpen: true })
    client.stream.end('request')
    await client.ended
    expect(client.bytes().toString()).toBe('answer')
  })
})

describe('a tcp wire', () => {
  test('ends at the error of a queued write, though paused', async () => {
    const hub = await startListeners('tcp', { onAccept: ({ wire }) => wire.pause() })
    const { socket } = await hub.dial()
    const served = await hub.wire()
    served.wire.write(Buffer.alloc(32 * MiB), 0, 32 * MiB, true)
    socket.resetAndDestroy()
    await until(() => expect([served.closed.length, hub.listeners.list()[0].connections]).toEqual([1, 0]))
  })

  test('tells a reset from a close', async () => {
    const hub = await startListeners('tcp')
    const { socket } = await hub.dial()
    const served = await hub.wire()
    socket.resetAndDestroy()
    await until(() => expect(served.closed).toEqual(['connection reset by the client']))
  })

  test('still reads the last packet of a client that it failed to write to', async () => {
    const hub = await startListeners('tcp', { onAccept: ({ wire }) => wire.pause() })
    const { socket, ended } = await hub.dial()
    const served = await hub.wire()
    socket.write('DISCONNECT', () => socket.resetAndDestroy())
    await ended
    send(served.wire, 'too late')
    send(served.wire, 'later still')
    expect(served.closed).toEqual([])
    served.wire.resume()
    await until(() => expect(served.closed).toHaveLength(1))
    expect(served.bytes().toString()).toBe('DISCONNECT')
  })

  test('keeps apart clients that share its read buffer', async () => {
    const hub = await startListeners('tcp', { onBytes: echo })
    const clients = await Promise.all(Array.from({ length: 50 }, () => hub.dial()))
    await Promise.all(clients.map((client, index) => expectEcho(client, `client ${index} `.repeat(index + 1))))
  })
})
