import { networkInterfaces } from 'node:os'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { UserError } from '../../src/text/user-error.js'
import { HANDSHAKE_MS } from '../../src/transport/handshake.js'
import { Listeners } from '../../src/transport/listeners.js'
import { ROOT, startProgram } from '../support/cli.js'
import { lacks } from '../support/programs.js'
import { dial, echo, expectEcho, listenerOf, startListeners, until } from './harness.js'

const hasIPv6 = Object.values(networkInterfaces()).some((list) => list.some(({ address }) => address === '::1'))

test('binds all or none, and names the port that is in use', async () => {
  const { config, port } = await startListeners('tcp')
  const listen = [listenerOf('ws'), listenerOf('tcp', '127.0.0.1', port)]
  const listeners = new Listeners({ ...config, listen }, expect.fail, expect.fail)
  const error = await listeners.start().catch((thrown) => thrown)
  expect(error).toBeInstanceOf(UserError)
  expect(error.message).toBe(`Cannot listen on tcp://127.0.0.1:${port}: the port is in use`)
  expect(listeners.list().map(({ state }) => state)).toEqual(['stopped', 'stopped'])
})

test('a TLS listener without a certificate does not start', async () => {
  await expect(startListeners('tcp', { listen: [listenerOf('wss')] })).rejects.toThrow('needs a certificate')
})

test('shows the real port, before a path too', async () => {
  const { url } = await startListeners('ws', { listen: [{ ...listenerOf('ws'), url: 'ws://127.0.0.1:0/mqtt' }] })
  expect(url).toMatch(/^ws:\/\/127\.0\.0\.1:[1-9]\d+\/mqtt$/)
})

test('the empty host takes IPv4 clients under their plain address', async () => {
  const hub = await startListeners('tcp', { listen: [listenerOf('tcp', '')] })
  await hub.dial()
  expect((await hub.wire()).wire.peer).toMatchObject({ address: '127.0.0.1', loopback: false })
})

describe.skipIf(!hasIPv6)('IPv6', () => {
  test.each(['', '::', '::1'])('the host "%s" takes IPv6 clients', async (host) => {
    const hub = await startListeners('tcp', { listen: [listenerOf('tcp', host)] })
    await hub.dial({ host: '::1' })
    expect((await hub.wire()).wire.peer.address).toBe('::1')
  })

  test('[::] shares a port with an IPv4 listener', async () => {
    const { port, listeners } = await startListeners('tcp', { listen: [listenerOf('tcp', '')] })
    await listeners.stop()
    const hub = await startListeners('tcp', {
      listen: ['::', '127.0.0.1'].map((host) => listenerOf('tcp', host, port)),
    })
    await hub.dial()
    expect((await hub.wire()).wire.peer.listener).toBe(`tcp://127.0.0.1:${port}`)
  })
})

test('stopAccepting closes the port and keeps the clients', async () => {
  const hub = await startListeners('tcp', { onBytes: echo })
  const client = await hub.dial()
  await hub.wire()
  hub.listeners.stopAccepting()
  expect(hub.listeners.list()).toMatchObject([{ state: 'stopped', connections: 1 }])
  await expectEcho(client)
})

test.each(['tcp', 'ws'])('one %s listener stops, and restarts on the same port', async (transport) => {
  const hub = await startListeners(transport, { onBytes: echo, listen: [listenerOf(transport), listenerOf('tcp')] })
  const client = await hub.dial()
  const served = await hub.wire()
  expect(hub.listeners.stopOne(hub.url)).toMatchObject({ state: 'stopped', connections: 0 })
  await client.ended
  expect(served.closed).toEqual(['its listener was stopped'])
  expect(hub.listeners.list()[1].state).toBe('listening')
  expect(await hub.listeners.restart(hub.url)).toMatchObject({ url: hub.url, state: 'listening', accepted: 1 })
  await expectEcho(await hub.dial())
  expect(() => hub.listeners.stopOne('tcp://nowhere:1')).toThrow('There is no listener tcp://nowhere:1')
})

test('restarts that overlap, or come after the stop, leave no stray port', async () => {
  const { listeners, url } = await startListeners('tcp')
  await Promise.all([listeners.restart(url), listeners.restart(url)])
  expect(listeners.list()[0].state).toBe('listening')
  await Promise.all([listeners.restart(url), listeners.stop()])
  expect(listeners.list()[0].state).toBe('stopped')
})

test('a queue of new clients is accepted quickly despite busy turns, without starving connected clients', async () => {
  // Each read of the busy client takes 5 ms by this clock, and each accept 1 ms.
  vi.useFakeTimers({ toFake: ['performance'] })
  onTestFinished(() => void vi.useRealTimers())
  const onBytes = (served, bytes) => {
    vi.advanceTimersByTime(5)
    echo(served, bytes)
  }
  const readsAtAccept = []
  const onAccept = () => {
    vi.advanceTimersByTime(1)
    readsAtAccept.push(hub.served[0].reads)
  }
  const hub = await startListeners('tcp', { onBytes, onAccept })
  const { stream } = await hub.dial()
  stream.on('data', (bytes) => stream.write(bytes)).write('x')
  await Promise.all(Array.from({ length: 100 }, () => hub.dial()))
  await hub.wire(100)
  const readsMeanwhile = readsAtAccept[100] - readsAtAccept[1]
  expect(readsMeanwhile).toBeGreaterThan(2)
  expect(readsMeanwhile).toBeLessThan(25)
  await until(() => expect(hub.served[0].reads).toBeGreaterThan(readsAtAccept[100] + 10))
})

describe.skipIf(lacks('openssl'))('handshakes', () => {
  test.each([
    ['tls', 'tcp', '\x16\x03', 'the TLS handshake'],
    ['ws', 'tcp', 'GET / HTTP/1.1\r\n', 'the WebSocket handshake'],
    ['wss', 'tls', '', 'the WebSocket handshake'],
  ])('on %s have a deadline', async (transport, over, start, what) => {
    const hub = await startListeners(transport)
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
    onTestFinished(() => void vi.useRealTimers())
    const client = await dial(over, hub.port, { ca: hub.authority?.pem.cert })
    client.stream.write(start)
    // A second client gets through only after the first has got as far as it will.
    await hub.dial()
    await hub.wire()
    vi.advanceTimersByTime(HANDSHAKE_MS)
    await client.ended
    const why = `the client did not finish ${what} within 10 s`
    expect(hub.faults).toEqual([{ code: 'handshake', address: '127.0.0.1', listener: hub.url, why }])
    expect(hub.served[0].closed).toEqual([])
  })

  test.each(['tls', 'ws', 'wss'])('a port check of %s is no fault', async (transport) => {
    const hub = await startListeners(transport)
    const client = await dial('tcp', hub.port)
    client.stream.end()
    await client.ended
    await until(() => expect(hub.listeners.list()[0]).toMatchObject({ accepted: 1, connections: 0 }))
    expect(hub.faults).toEqual([])
  })
})

test('says so when it runs out of file descriptors, and recovers', async () => {
  const script = `
    const { Listeners } = await import(process.argv[1])
    const accept = (wire) => ({
      received: (bytes, length) => wire.write(bytes, 0, length),
      closed: () => wire.close(),
    })
    const listeners = new Listeners({ listen: [${JSON.stringify(listenerOf('tcp'))}] }, accept, ({ why }) => console.log(why))
    await listeners.start()
    console.log(listeners.list()[0].url)`
  const node = [process.execPath, '--input-type=module', '-e', script, join(ROOT, 'dist/src/transport/listeners.js')]
  const { output } = startProgram('sh', ['-c', 'ulimit -n 64 && exec "$@"', 'sh', ...node])
  const port = await until(() => Number(/:(\d+)\n/.exec(output.stdout)[1]))
  const clients = await Promise.all(Array.from({ length: 80 }, () => dial('tcp', port)))
  await until(() => expect(output.stdout).toMatch(/out of file descriptors.*ulimit -n/))
  await clients.at(-1).ended
  await expectEcho(clients[0])
  for (const { socket } of clients) socket.end()
  await Promise.all(clients.map(({ ended }) => ended))
  await expectEcho(await dial('tcp', port))
})
