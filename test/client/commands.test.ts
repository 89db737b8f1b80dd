import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { createServer } from 'node:tls'
import { describe, expect, it, onTestFinished } from 'vitest'
import { SYSTEM } from '../../src/broker/model/origin.js'
import { freePort, subscriber } from '../bridge/support.js'
import { serverCertificate } from '../support/certificates.js'
import { hubctl, startHubctl, tempFolder } from '../support/cli.js'
import { eventually, startHub } from '../support/hub.js'
import { connect, texts, topics } from '../support/raw-client.js'

const principals = [{ username: 'ops', password: 's3/cr@t', permissions: [{ action: 'pub', permit: ['ok'] }] }]
const BINARY = Buffer.from([0xff, 0, 10, 13])

function fileOf(content) {
  const file = join(tempFolder(), 'file')
  writeFileSync(file, content)
  return file
}

const failure = (text, code = 1) => ({ code, stderr: expect.stringContaining(text) })

describe('pub', () => {
  it('finds this broker, and takes an argument, standard input, lines or a file', async () => {
    const reader = await subscriber(await startHub(), 't', 2)
    const properties = ['--property', 'a=b=c', '--content-type', 'text/plain', '--expiry', '1m']
    expect(await hubctl(['pub', 't', '-5', '-q', '2', ...properties])).toMatchObject({
      code: 0,
      stdout: '',
      stderr: '',
    })
    expect((await reader.receive())[0]).toMatchObject({
      text: '-5',
      qos: 2,
      properties: { userProperties: { a: 'b=c' }, contentType: 'text/plain', messageExpiryInterval: 60 },
    })
    await hubctl(['pub', 't', '--protocol', '3.1'], { input: 'a\nb\n' })
    await hubctl(['pub', 't', '--lines', '-q', '0'], { input: '\ufeffc\r\n\r\nd' })
    await hubctl(['pub', 't', ''], { input: 'unread' })
    expect(texts(await reader.receive(4))).toEqual(['a\nb\n', 'c', 'd', ''])
    await hubctl(['pub', 't', '--file', fileOf(BINARY)])
    expect((await reader.receive())[0].payload).toEqual(BINARY)
  })

  it('deletes a retained message only for an empty argument, not for empty input', async () => {
    const { hub } = await startHub()
    await hubctl(['pub', 't', 'kept', '--retain'])
    expect(await hubctl(['pub', 't', '--retain'], { input: '' })).toMatchObject(failure('would delete'))
    expect(hub.broker.retained.trie.get('t')).toBeDefined()
    await hubctl(['pub', 't', '', '--retain'])
    expect(hub.broker.retained.trie.get('t')).toBeUndefined()
  })

  it('suggests another scheme if the broker hangs up at once', async () => {
    const { url } = await startHub({ listen: ['ssl://127.0.0.1:0'], certificate: serverCertificate().certificate })
    expect(await hubctl(['pub', 't', '1', '--url', url.replace(/^\w+/, 'mqtt')])).toMatchObject(
      failure('want mqtts://'),
    )
  })

  it('explains a refusal, and never prints a password', async () => {
    const { certificate, authority } = serverCertificate()
    const { url } = await startHub({ listen: ['wss://127.0.0.1:0'], principals, certificate })
    const pub = (topic, password, env = {}) =>
      hubctl(['pub', topic, '1', '--ca', authority.cert, '--url', url.replace('//', `//ops${password}@`)], { env })
    const runs = [
      await pub('ok', ':s3/cr@t'),
      await pub('no', '', { HUBCTL_PASSWORD: 's3/cr@t' }),
      await pub('ok', ':s3x'),
    ]
    expect(runs).toMatchObject([
      failure('reached no subscriber', 0),
      failure('refused the message: not authorized'),
      failure('wrong user name or password'),
    ])
    expect(JSON.stringify(runs)).not.toContain('s3')
  })

  it('names the cause when it cannot publish', async () => {
    const { url } = await startHub({ message: { length: { max: 1024 } } })
    expect(await hubctl(['pub', 't', 'x'.repeat(2000), '--url', url])).toMatchObject(failure('allows 1024'))
    expect(await hubctl(['pub', 't/#', '1', '--url', url])).toMatchObject(failure('wildcard', 2))
    const nobody = `mqtt://127.0.0.1:${await freePort()}`
    expect(await hubctl(['pub', 't', '1', '--url', nobody])).toMatchObject(failure('nothing listens there'))
  })
})

describe('sub', () => {
  it('prints each message on one line, with no terminal control characters', async () => {
    const { broker } = await startHub()
    await broker.publish({ topic: 'a', payload: 'x\n\x1b[2J', retain: true }, SYSTEM)
    const run = startHubctl(['sub', 'a', 'b', '--count', '2'])
    await eventually(() => expect(run.output.stderr).toContain('Subscribed'))
    for (const payload of [BINARY, 'one too many']) await broker.publish({ topic: 'b', payload }, SYSTEM)
    const { code, stdout } = await run.done
    expect([code, stdout.replace(/^\d\d:\d\d:\d\d\.\d{3} /gm, 'TIME ')]).toEqual([
      0,
      'TIME  a  x\\n\\u001b[2J  (retained)\nTIME  b  0xff000a0d\n',
    ])
    expect((await hubctl(['sub', 'a', '--count', '1', '--raw'])).stdout).toBe('x\n\x1b[2J')
  })

  it('exits 1 if the time runs out, the filter is refused or the broker goes', async () => {
    const { url, hub, reload } = await startHub()
    expect(await hubctl(['sub', 'a', '--count', '1', '--timeout', '10ms'])).toMatchObject(failure('after 0 of 1'))
    await reload({ anonymous: { permissions: [{ action: 'sub', permit: ['a'] }] } })
    expect(await hubctl(['sub', 'a', 'b', '--url', url])).toMatchObject(failure('refused the filter b'))
    const run = startHubctl(['sub', 'a', '--no-reconnect'])
    await eventually(() => expect(run.output.stderr).toContain('Subscribed'))
    await hub.stop()
    expect(await run.done).toMatchObject(failure('shutting down'))
  })

  it('reconnects and subscribes again, but yields to a client that takes its id', async () => {
    const { hub, broker, url, port } = await startHub()
    const run = startHubctl(['sub', 'a', '--url', url, '-i', 'me', '--where', 'n > 1', '--raw'])
    await eventually(() => expect(run.output.stderr).toContain('Subscribed'))
    await hub.listeners.restart(url)
    await eventually(() => expect(run.output.stderr).toMatch(/Lost the connection.*\n.*Reconnected after.*missing/))
    for (const n of [1, 2]) await broker.publish({ topic: 'a', payload: `{"n":${n}}` }, SYSTEM)
    await connect(port, { clientId: 'me' })
    expect(await run.done).toMatchObject({ ...failure('another connection took'), stdout: '{"n":2}\n' })
  })

  it('leaves in a persistent session what it did not print, as pub does', async () => {
    const { broker } = await startHub()
    const session = ['-i', 'me', '--session-expiry', '1h']
    await hubctl(['sub', 'a', '--timeout', '1ms', ...session])
    for (const payload of ['1', '2', '3']) await broker.publish({ topic: 'a', payload, qos: 2 }, SYSTEM)
    expect(await hubctl(['pub', 'b', '', ...session])).toMatchObject({ code: 0 })
    expect((await hubctl(['sub', 'a', '--raw', '--count', '1', ...session])).stdout).toBe('1')
    expect((await hubctl(['sub', 'a', '--raw', '--count', '2', ...session])).stdout).toBe('2\n3\n')
  })

  it('sets a keepalive, and a will that is published when it is killed', async () => {
    const started = await startHub()
    const reader = await subscriber(started, 'gone', 2)
    const will = ['--will-topic', 'gone', '--will-payload', 'bye', '--will-qos', '1']
    const run = startHubctl(['sub', 'a', '-i', 'me', '--keepalive', '2m', ...will])
    await eventually(() => expect(run.output.stderr).toContain('Subscribed'))
    expect(started.broker.sessions.get('me').connection.keepalive).toBe(120)
    run.child.kill('SIGKILL')
    expect(await reader.receive()).toMatchObject([{ text: 'bye', qos: 1 }])
  })

  it('offers the ALPN name', async () => {
    const { certificate, authority } = serverCertificate()
    const [cert, key] = [certificate.cert, certificate.key].map((file) => readFileSync(file))
    const offered = []
    const server = createServer({ cert, key, ALPNProtocols: ['x-mqtt'] }, (socket) => {
      offered.push(socket.alpnProtocol)
      socket.destroy()
    })
    await once(server.listen(0, '127.0.0.1'), 'listening')
    onTestFinished(() => server.close())
    const url = `mqtts://127.0.0.1:${server.address().port}`
    await hubctl(['sub', 'a', '--url', url, '--ca', authority.cert, '--alpn', 'x-mqtt'])
    expect(offered).toEqual(['x-mqtt'])
  })
})

describe('replay', () => {
  const line = (topic, fields = {}) => JSON.stringify({ type: 'message', topic, payload: '', qos: 1, ...fields })

  it('publishes a trace again byte for byte, without the copies of routes', async () => {
    const { broker, url, port } = await startHub({
      subscriptions: [{ source: { topic: 'a' }, target: { topic: 'copy' } }],
    })
    const packets = []
    broker.events.routed.on(({ hops: [{ message }] }) => {
      const { topic, qos, retain, payload, properties, origin } = message.copy()
      if (origin.kind === 'client') packets.push({ topic: topic.toString(), qos, retain, payload, properties })
    })
    const trace = startHubctl(['trace', '--json'])
    await eventually(() => expect(trace.output.stdout).toContain('attached'))
    const client = await connect(port)
    const properties = { correlationData: BINARY, userProperties: { k: ['1', '2'] }, payloadFormatIndicator: false }
    await client.publish('a', BINARY, { qos: 2, retain: true, properties })
    await client.publish('é/last', '\ufeff\u2028 text', { qos: 0 })
    await eventually(() => expect(trace.output.stdout).toContain('last'))
    const run = await hubctl(['replay', fileOf(trace.output.stdout), '--url', url, '--speed', 'max'])
    expect(run).toMatchObject({ ...failure('1 message made by routes', 0), stdout: 'Published 2 messages\n' })
    expect(packets.slice(2)).toEqual(packets.slice(0, 2))
  })

  it("leaves out a bridge's mark, unless the message is live", async () => {
    const { broker } = await startHub()
    const seen = []
    broker.events.routed.on(({ hops: [{ message }] }) => {
      if (`${message.topic}` === 't') seen.push(message.properties.userProperties)
    })
    const [mark, own] = [
      ['hubctl-bridge', 'abc'],
      ['by', 'me'],
    ]
    const marked = (time) => line('t', { time, properties: { userProperties: [mark, own] } })
    const input = [marked('2020-01-01T00:00:00Z'), marked('2999-01-01T00:00:00Z')].join('\n')
    await hubctl(['replay', '-', '--speed', 'max'], { input })
    expect(seen).toEqual([[own], [mark, own]])
  })

  it('keeps the recorded pace, times --speed', async () => {
    const { broker } = await startHub()
    const file = fileOf(
      [line('a', { time: '2026-01-01T00:00:00Z' }), line('b', { time: '2026-01-01T01:00:00Z' })].join('\n'),
    )
    const times = {}
    broker.events.connected.on(() => Object.assign(times, { connected: performance.now() }))
    broker.events.routed.on(({ hops: [{ message }] }) =>
      Object.assign(times, { [`${message.topic}`]: performance.now() }),
    )
    await hubctl(['replay', file, '--speed', '7200'])
    expect(times.b - times.connected).toBeGreaterThan(490)
  })

  it('names a bad line before it publishes any of a file, and after the lines before it in a pipe', async () => {
    const reader = await subscriber(await startHub(), '#')
    const input = `\ufeff${line('a')}\r\n\r\n${line('b', { payload: '!', encoding: 'base64' })}\r\n${line('c')}`
    expect(await hubctl(['replay', fileOf(input)])).toMatchObject(failure('file:3: The payload is not valid base64'))
    await reader.expectNothing()
    expect(await hubctl(['replay', '-'], { input })).toMatchObject(failure('Stopped after 1 message'))
    expect(topics(await reader.receive())).toEqual(['a'])
  })

  it('goes on past a refusal, and exits 1 with its line', async () => {
    await startHub({ principals })
    const input = [line('ok'), line('no'), line('ok'), line('no', { outcome: 'denied' })].join('\n')
    const run = await hubctl(['replay', '-', '--json', '-u', 'ops', '--password', 's3/cr@t'], { input })
    expect(run).toMatchObject(failure('refused 1 of 3 messages, first standard input:2'))
    expect(JSON.parse(run.stdout)).toMatchObject({ published: 2, refused: 1, skipped: { denied: 1 } })
  })
})
