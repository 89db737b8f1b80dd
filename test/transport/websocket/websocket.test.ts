import { once } from 'node:events'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { isForeignOrigin } from '../../../src/transport/websocket/origin.js'
import { MESSAGE_SLACK } from '../../../src/transport/websocket/websocket-layer.js'
import { MAX_BYTES_UNANSWERED } from '../../../src/transport/websocket/websocket-wire.js'
import { dial, echo, expectEcho, MQTT_CONNECT, startListeners, until } from '../harness.js'

/** The start of a binary frame with a mask of zeros. */
function frameHeader(length) {
  const header = Buffer.from([0x82, 0x80 | 127, ...Buffer.alloc(12)])
  header.writeBigUInt64BE(BigInt(length), 2)
  return header
}

describe('the upgrade', () => {
  test.each([
    [['mqtt'], 'mqtt'],
    [['mqttv3.1'], 'mqttv3.1'],
    [['chat', 'mqttv3.1', 'mqtt'], 'mqtt'],
    [[], ''],
  ])('offered %j, chooses "%s" [MQTT-6.0.0-4]', async (protocols, chosen) => {
    const client = await (await startListeners('ws', { onBytes: echo })).dial({ protocols, path: '/any/path?x=1' })
    expect(client.webSocket.protocol).toBe(chosen)
    await expectEcho(client)
  })

  test('refuses a client that wants another protocol', async () => {
    const hub = await startListeners('ws')
    await expect(hub.dial({ protocols: ['chat'] })).rejects.toThrow('400')
    expect(hub.faults).toMatchObject([{ code: 'handshake', why: expect.stringContaining('subprotocol "mqtt"') }])
  })

  test('never compresses', async () => {
    const client = await (await startListeners('ws')).dial({ perMessageDeflate: true })
    expect(client.webSocket.extensions).toBe('')
  })

  test('tells a browser what the port is for', async () => {
    const hub = await startListeners('ws')
    const response = await fetch(`http://127.0.0.1:${hub.port}/`)
    expect([response.status, await response.text()]).toEqual([426, expect.stringContaining('MQTT over WebSocket')])
    expect(hub.faults).toMatchObject([{ code: 'wrong-transport' }])
  })

  test.each([
    [MQTT_CONNECT, 'wrong-transport', 'MQTT without WebSocket on a WebSocket port: connect with ws://'],
    ['hello?\r\n', 'handshake', 'not a WebSocket request'],
    ['GET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n', 'handshake', 'Sec-WebSocket-Key'],
    [`GET / HTTP/1.1\r\nCookie: ${'x'.repeat(100_000)}`, 'handshake', 'Header overflow'],
    ['POST / HTTP/1.1\r\nExpect: 100-continue\r\n\r\nGET / HTTP/1.1\r\n\r\n', 'wrong-transport', 'plain HTTP'],
  ])('explains bad request %#', async (bytes, code, why) => {
    const hub = await startListeners('ws')
    const client = await dial('tcp', hub.port)
    client.stream.write(bytes)
    await client.ended
    expect(hub.faults).toMatchObject([{ code, address: '127.0.0.1', why: expect.stringContaining(why) }])
    await until(() => expect(hub.listeners.list()[0].connections).toBe(0))
  })

  test('explains TLS on a plain port', async () => {
    const hub = await startListeners('ws')
    await expect(dial('wss', hub.port)).rejects.toThrow()
    expect(hub.faults).toMatchObject([{ code: 'wrong-transport', why: expect.stringContaining('not wss://') }])
  })
})

describe('frames', () => {
  test('are one byte stream, however they are cut [MQTT-6.0.0-2]', async () => {
    const hub = await startListeners('ws')
    const { webSocket } = await hub.dial()
    const served = await hub.wire()
    const frames = fc.sample(fc.tuple(fc.uint8Array({ maxLength: 300 }), fc.boolean()), { seed: 4, numRuns: 500 })
    frames.unshift([new Uint8Array(), true])
    frames.push([new Uint8Array(), true])
    for (const [bytes, fin] of frames) {
      webSocket.send(bytes, { fin })
      if (bytes.length % 16 === 0) webSocket.ping()
    }
    await until(() => expect(served.bytes()).toEqual(Buffer.concat(frames.map(([bytes]) => bytes))))
  })

  test('of text close the connection [MQTT-6.0.0-1]', async () => {
    const hub = await startListeners('ws')
    const { webSocket } = await hub.dial()
    webSocket.send('hello')
    expect((await once(webSocket, 'close'))[0]).toBe(1003)
    expect(hub.served[0]).toMatchObject({ length: 0, closed: [expect.stringContaining('text frame')] })
  })

  test('that are too large are refused from their header', async () => {
    const hub = await startListeners('ws', { limits: { packetSize: 1024 } })
    const { webSocket, socket } = await hub.dial()
    socket.write(frameHeader(1024 + MESSAGE_SLACK + 1))
    expect((await once(webSocket, 'close'))[0]).toBe(1009)
    expect(hub.served[0].closed).toEqual([expect.stringContaining('message.length.max')])
  })

  test('are kept small until CONNECT has come', async () => {
    const hub = await startListeners('ws')
    const { socket, ended } = await hub.dial()
    socket.write(Buffer.concat([frameHeader(8_000_000), Buffer.alloc(MAX_BYTES_UNANSWERED)]))
    await ended
    expect(hub.served[0].closed).toEqual(['the first WebSocket message is over 512 KiB'])
  })

  test('that follow CONNECT closely wait for its answer', async () => {
    const hub = await startListeners('ws')
    const { webSocket } = await hub.dial()
    const served = await hub.wire()
    webSocket.send(MQTT_CONNECT)
    webSocket.send(Buffer.alloc(2_000_000))
    await until(() => expect(served.wire.webSocket.isPaused).toBe(true))
    expect(served.length).toBe(MQTT_CONNECT.length)
    served.wire.write(Buffer.from('CONNACK'), 0, 7, false)
    await until(() => expect(served.length).toBe(MQTT_CONNECT.length + 2_000_000))
  })

  test('count as a sign of life before they are whole', async () => {
    const hub = await startListeners('ws')
    const { socket } = await hub.dial()
    socket.write(frameHeader(100_000))
    await until(() => expect(hub.served[0]).toMatchObject({ reads: 1, length: 0 }))
  })

  test('that break the protocol are explained', async () => {
    const hub = await startListeners('ws')
    const { socket, ended } = await hub.dial()
    socket.write(MQTT_CONNECT)
    await ended
    expect(hub.served[0].closed).toEqual([expect.stringContaining('broke the WebSocket protocol')])
  })
})

describe('origins', () => {
  const local = { clientAddress: '127.0.0.1', localAddress: '127.0.0.1', localPort: 8083 }
  const remote = { clientAddress: '10.0.0.9', localAddress: '10.0.0.5', localPort: 8083 }

  test.each([
    ['http://localhost:3000', local, false],
    ['http://[::1]:3000', local, false],
    ['http://localhost:3000', remote, true],
    ['http://localhost.example.com', local, true],
    ['http://127.0.0.1.example.com', local, true],
    ['null', local, true],
    ['file://', local, true],
    ['https://10.0.0.5:8083', remote, false],
    ['http://10.0.0.5:8080', remote, true],
    ['https://dash.example.com', remote, false],
    ['http://dash.example.com', remote, true],
    ['https://dash.example.com:444', remote, true],
    ['capacitor://app', remote, false],
    ['capacitor://other', remote, true],
  ])('%s from %o is foreign: %s', (origin, endpoints, foreign) => {
    expect(isForeignOrigin(origin, ['HTTPS://Dash.example.com:443/', 'capacitor://app'], endpoints)).toBe(foreign)
  })

  test.each([13, 8])(
    'a page whose domain name resolves to this machine is foreign until listed (version %i)',
    async (version) => {
      const hub = await startListeners('ws')
      const host = `rebound.example:${hub.port}`
      const page = { origin: `http://${host}`, headers: { host }, protocolVersion: version }
      await hub.dial(page)
      await hub.dial()
      hub.listeners.reload({ ...hub.config, origins: [page.origin] })
      await hub.dial(page)
      expect(hub.served.map(({ wire }) => wire.peer.foreignOrigin)).toEqual([page.origin, undefined, undefined])
    },
  )
})
