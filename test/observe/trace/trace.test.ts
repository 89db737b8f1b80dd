import { once } from 'node:events'
import { request } from 'node:http'
import { describe, expect, it, onTestFinished } from 'vitest'
import { hubctl } from '../../support/cli.js'
import { eventually, startHub } from '../../support/hub.js'
import { attempt, connect, connectPacket, numbers, open, persistent, topics } from '../../support/raw-client.js'
import { login, PRINCIPALS, route, startTrace, startTraceCommand } from './support.js'

describe('a message', () => {
  it('has its sender, permit, copies and recipients, and its acks follow', async () => {
    const running = await startHub({
      name: 'n1',
      principals: PRINCIPALS,
      subscriptions: [route('plant/+/t', 'all/{1}')],
    })
    const dash = await connect(running.port, login('dash', 'wall'))
    await dash.subscribe('#')
    const trace = await startTrace(running, { filters: ['all/#'] })
    const sensor = await connect(running.port, login('sensor', 'a'))
    await sensor.publish('plant/a/other', 'not traced')
    await sensor.publish('plant/a/t', 'hi')
    const [other, original, copy] = await dash.take(3)
    for (const message of [copy, other, original]) await dash.acknowledge(message)

    const acks = await trace.until('delivery', 2)
    const [first, second] = trace.of('message')
    expect(trace.lines.map(({ type }) => type)).toEqual(['attached', 'message', 'message', 'delivery', 'delivery'])
    expect(first).toMatchObject({
      id: expect.stringMatching(/^n1:\d+$/),
      node: 'n1',
      topic: 'plant/a/t',
      qos: 1,
      retain: false,
      size: 2,
      payload: 'hi',
      from: { kind: 'client', clientId: 'a', username: 'sensor', address: expect.stringMatching(/^127.0.0.1:\d+$/) },
      permit: { allowed: true, why: 'permit plant/%c/#' },
      outcome: 'routed',
      copies: 1,
      deliveries: [{ clientId: 'wall', filter: '#', qos: 1, outcome: 'sent' }],
    })
    expect(second).toMatchObject({ topic: 'all/a', parent: first.id, from: { kind: 'route' }, payload: 'hi' })
    expect(acks).toMatchObject([
      { id: second.id, clientId: 'wall', outcome: 'acknowledged', ms: expect.any(Number) },
      { id: first.id, clientId: 'wall', outcome: 'acknowledged' },
    ])
  })

  it('keeps its payload and properties byte for byte', async () => {
    const running = await startHub()
    const trace = await startTrace(running, { filters: ['t'] })
    const client = await connect(running.port)
    const payloads = [Buffer.from('\ufeffé\0\n'), Buffer.of(0xff, 0, 1), Buffer.alloc(0), Buffer.alloc(300_000, 'x')]
    const properties = { contentType: 'a/b', correlationData: Buffer.of(0, 255), userProperties: { k: ['1', '2'] } }
    for (const payload of payloads) await client.publish('t', payload, { properties })
    const lines = await trace.until('message', 4)
    expect(lines.map(({ payload, encoding }) => Buffer.from(payload, encoding).toString('hex'))).toEqual(
      payloads.map((bytes) => bytes.toString('hex')),
    )
    expect(lines.map(({ encoding }) => encoding)).toEqual([undefined, 'base64', undefined, undefined])
    expect(lines[0].properties).toEqual({
      contentType: 'a/b',
      correlationData: 'AP8=',
      userProperties: [
        ['k', '1'],
        ['k', '2'],
      ],
    })
  })

  it('that waits is followed until it is sent and acknowledged, or dropped', async () => {
    const running = await startHub({ subscriptions: [route('t', 'copy')] })
    const away = await connect(running.port, persistent('away'))
    await away.subscribe('copy')
    await away.disconnect()
    const trace = await startTrace(running, { filters: ['t'] })
    const publisher = await connect(running.port)
    await publisher.publish('t', 'brief', { properties: { messageExpiryInterval: 1 } })
    await publisher.publish('t', 'lasting')
    await running.skip(5000)
    await (await connect(running.port, persistent('away'))).receive()
    const later = await trace.until('delivery', 3)
    const [, brief, , lasting] = trace.of('message')
    expect(brief.deliveries).toMatchObject([{ outcome: 'queued', waiting: 'offline' }])
    expect(later).toMatchObject([
      { id: brief.id, outcome: 'dropped', code: 'expired' },
      { id: lasting.id, outcome: 'sent' },
      { id: lasting.id, outcome: 'acknowledged' },
    ])
    expect(later[1].retained).toBeUndefined()
  })

  it('that a subscriber rejects is named in the drop', async () => {
    const running = await startHub()
    const trace = await startTrace(running, { filters: ['t'] })
    const client = await connect(running.port)
    await client.subscribe('t')
    await client.publish('t', 'x')
    client.send({ cmd: 'puback', messageId: (await client.next('publish')).messageId, reasonCode: 0x99 })
    expect(await trace.until('delivery')).toMatchObject([
      { id: trace.of('message')[0].id, outcome: 'dropped', code: 'rejected' },
    ])
  })

  it('that was retained before the trace shows with its writer when it is replayed', async () => {
    const running = await startHub()
    await (await connect(running.port, { clientId: 'phone' })).publish('cmnd/relay', 'ON', { retain: true })
    const trace = await startTrace(running, { filters: ['cmnd/#'] })
    await (await connect(running.port, { clientId: 'relay' })).subscribe('cmnd/+', 0)
    expect(await trace.until('delivery')).toMatchObject([
      { clientId: 'relay', retained: true, from: { clientId: 'phone' } },
    ])
  })
})

describe('selecting events', () => {
  it("with no filter shows all but the broker's own $SYS, which a filter can ask for", async () => {
    const running = await startHub()
    const [all, sys] = [await startTrace(running), await startTrace(running, { filters: ['$SYS/#'] })]
    const client = await connect(running.port)
    await client.subscribe('$SYS/#', 0)
    await (await connect(running.port)).publish('$other/x', 'x')
    await sys.until('message')
    expect(topics(await all.until('message'))).toEqual(['$other/x'])
    expect(all.of('delivery')).toEqual([])
    expect(all.of('connected')).toHaveLength(2)
  })

  it('by client or user shows what it sends and what it is sent', async () => {
    const running = await startHub({ principals: PRINCIPALS })
    const [wall, desk] = [
      await connect(running.port, login('dash', 'wall')),
      await connect(running.port, login('dash', 'desk')),
    ]
    await wall.subscribe('plant/a/#', 0)
    await desk.subscribe('#', 0)
    const [byClient, byUser] = [
      await startTrace(running, { client: 'wall' }),
      await startTrace(running, { user: 'sensor' }),
    ]
    const [a, b] = [
      await connect(running.port, login('sensor', 'a')),
      await connect(running.port, login('sensor', 'b')),
    ]
    await desk.publish('x', '')
    await b.publish('plant/b/t', '')
    await a.publish('plant/a/t', '')
    await wall.publish('y', '')
    expect(await byClient.until('message', 2)).toMatchObject([
      { topic: 'plant/a/t', deliveries: [{ clientId: 'wall' }], otherDeliveries: 1 },
      { topic: 'y', deliveries: [{ clientId: 'desk' }] },
    ])
    expect(byClient.of('connected')).toEqual([])
    expect(topics(await byUser.until('message', 2))).toEqual(['plant/b/t', 'plant/a/t'])
  })

  it('--problems leaves out everything that succeeded', async () => {
    const running = await startHub({ principals: PRINCIPALS })
    const trace = await startTrace(running, { problems: true })
    const [wall, a] = [
      await connect(running.port, login('dash', 'wall')),
      await connect(running.port, login('sensor', 'a')),
    ]
    await wall.subscribe('plant/#')
    for (const topic of ['plant/a/t', 'plant/b/t', 'plant/a/keys']) await a.publish(topic, 'x')
    await wall.publish('kept', 'x', { retain: true })
    await wall.publish('unwanted', 'x')
    await a.subscribe('#')
    await attempt(running.port, login('nobody', 'guess'))
    await trace.until('refused')
    expect(trace.lines.slice(1)).toMatchObject([
      { topic: 'plant/b/t', outcome: 'denied', reason: expect.stringContaining('the nearest is permit plant/%c/#') },
      { topic: 'plant/a/keys', outcome: 'routed', deliveries: [{ clientId: 'wall', outcome: 'denied' }] },
      { topic: 'unwanted', outcome: 'no-subscribers', reason: 'no subscription matches' },
      { type: 'subscription-refused', filter: '#' },
      { type: 'refused', clientId: 'guess', code: 'bad-credentials' },
    ])
  })

  it('--where tests payloads, both live and from the history', async () => {
    const running = await startHub()
    const client = await connect(running.port)
    await client.publish('cold', '{"temp":3}')
    await client.publish('hot', '{"temp":33}')
    const trace = await startTrace(running, { where: 'temp > 30', since: 60_000 })
    await client.publishAll('t', ['{"temp":30}', 'text', Buffer.of(0xff), '{"temp":31}'])
    expect((await trace.until('message', 2)).map(({ payload }) => payload)).toEqual(['{"temp":33}', '{"temp":31}'])
  })
})

describe('packets', () => {
  it('show both ways, around a large payload, and never with a credential', async () => {
    const running = await startHub({ principals: PRINCIPALS })
    const trace = await startTrace(running, { packets: true, client: 'wall' })
    await (await connect(running.port, login('dash', 'other'))).ping()
    const wall = await connect(
      running.port,
      login('dash', 'wall', { properties: { userProperties: { token: 's3cret' } } }),
    )
    await wall.subscribe('big', 0)
    await wall.publish('big', Buffer.alloc(500_000, 0xd0))
    await wall.next('publish')
    await wall.ping()
    const packets = await trace.until('packet', 9)
    expect(packets.map(({ direction, packet }) => `${direction} ${packet}`).join()).toBe(
      'in CONNECT,out CONNACK,in SUBSCRIBE,out SUBACK,in PUBLISH,out PUBLISH,out PUBACK,in PINGREQ,out PINGRESP',
    )
    expect(packets[0].fields).toMatchObject({ username: 'dash', password: '(hidden)' })
    expect(packets[5].fields).toMatchObject({ topic: 'big', qos: 0 })
    expect(JSON.stringify(trace.lines)).not.toContain('s3cret')
  })

  it('that are malformed show without their bytes', async () => {
    const running = await startHub()
    const trace = await startTrace(running, { packets: true })
    const client = await open(running.port)
    client.send(Buffer.from('\x10\x0c\x00\x04MQTTs3cret', 'latin1'), connectPacket())
    await trace.until('refused')
    expect(trace.of('packet')[0]).toMatchObject({ packet: 'CONNECT', fields: { malformed: true } })
    expect(JSON.stringify(trace.lines)).not.toContain('s3cret')
  })
})

describe('a reader', () => {
  it('gets all of a burst', async () => {
    const running = await startHub()
    const trace = await startTrace(running, { filters: ['t'] })
    const client = await connect(running.port)
    client.send(...numbers(20_000).map((payload) => client.message('t', payload, { qos: 0 })))
    expect((await trace.until('message', 20_000)).at(-1).payload).toBe('19999')
    expect(trace.of('skipped')).toEqual([])
  })

  it('that stops reading misses events, and gets their exact count', async () => {
    const running = await startHub()
    const sent = request({ socketPath: running.hub.api.socketPath, path: '/v1/trace?filters=t' }).end()
    onTestFinished(() => void sent.destroy())
    const [response] = await once(sent, 'response')
    const client = await connect(running.port)
    for (let round = 0; round < 10; round++) await client.publishAll('t', Array(100).fill('x'.repeat(30_000)))
    let text = ''
    response
      .on('error', () => {})
      .on('data', (chunk) => {
        text += chunk
      })
    await eventually(() => expect(text.slice(-100)).toMatch(/"skipped".*\n/))
    const lines = text
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line))
    const shown = lines.filter(({ type }) => type === 'message').length
    expect(shown).toBeLessThan(600)
    expect(lines.at(-1).count).toBe(1000 - shown)
  })

  it('that disconnects leaves no event listeners behind', async () => {
    const running = await startHub()
    const { routed, sent, packetReceived } = running.broker.events
    const trace = await startTrace(running, { packets: true })
    expect(routed.heard).toBe(true)
    await trace.end()
    await eventually(() => expect([routed.heard, sent.heard, packetReceived.heard]).toEqual([false, false, false]))
  })
})

describe('hubctl trace', () => {
  it('draws a whole tree, with text escaped, binary as hex and long payloads cut', async () => {
    const { port } = await startHub({ subscriptions: [route('t', 't/topic')] })
    await (await connect(port, { clientId: 'dash' })).subscribe('t/topic', 0)
    const run = await startTraceCommand(['t/+', 'u', '--count', '4'])
    const client = await connect(port, { clientId: 'pub\u202e' })
    await client.publishAll('u', ['a\nb\u001b[2J', 'long '.repeat(500), '{\n  "a": 1\n}'])
    await client.publish('t', 'two\nlines')
    const { code, stdout } = await run.done
    expect(code).toBe(0)
    expect(stdout).toContain('61 0a 62 1b 5b 32 4a (7 B)')
    expect(stdout).toMatch(/long [long ]*… \(2.4 KiB\)/)
    expect(stdout).toContain('{ "a": 1 }')
    expect(
      stdout
        .replace(/ {2}#\d+|:\d{4,}/g, '')
        .split(/^[\d:.]+ /m)
        .at(-1),
    ).toBe(
      [
        't  qos 1  from pub\\u202e (127.0.0.1)',
        '  │  two\\nlines',
        '  └─ ↳ t/topic  route t → t/topic',
        '     └─ → dash  t/topic qos 0  sent\n',
      ].join('\n'),
    )
  })

  it('records what replay publishes again, byte for byte', async () => {
    const { port, url } = await startHub({ subscriptions: [route('t', 'copy')] })
    const reader = await connect(port)
    await reader.subscribe('#', 0)
    const run = await startTraceCommand(['t', '--json', '--count', '6'])
    const properties = { correlationData: Buffer.of(0, 255), userProperties: { k: ['1', '2'] } }
    await (await connect(port)).publishAll('t', ['\ufeffé\u2028\0', Buffer.of(0xff, 0), ''], { properties })
    const first = await reader.take(6)
    expect((await hubctl(['replay', '-', '--url', url], { input: (await run.done).stdout })).code).toBe(0)
    expect((await reader.take(6)).map(({ bytes }) => bytes)).toEqual(first.map(({ bytes }) => bytes))
    await reader.expectNothing()
  })

  it('ends at its timeout, with 1 if it was waiting for a count', async () => {
    await startHub({ name: 'n1' })
    expect(await hubctl(['trace', 'x', '--json', '--timeout', '10ms'])).toMatchObject({
      code: 0,
      stdout: '{"type":"attached","node":"n1"}\n',
    })
    expect(await hubctl(['trace', 'x', '--count', '1', '--timeout', '10ms'])).toMatchObject({ code: 1, stdout: '' })
  })

  it('ends when its output is closed', async () => {
    const { port } = await startHub()
    const run = await startTraceCommand(['t'])
    run.child.stdout.destroy()
    await (await connect(port)).publish('t', 'x')
    expect((await run.done).code).toBe(0)
  })

  it('says so when the broker stops', async () => {
    const { hub } = await startHub()
    const run = await startTraceCommand([])
    await hub.stop()
    expect(await run.done).toMatchObject({ code: 1, stderr: expect.stringMatching(/error The broker/) })
  })

  it.each([
    [['a/#/b'], 'has a # that is not the whole last level'],
    [['--where', 'temp >'], 'ends where it needs a value'],
    [['--since', '5'], 'has no unit'],
  ])('refuses %j as wrong usage', async (args, cause) => {
    expect(await hubctl(['trace', ...args])).toMatchObject({ code: 2, stderr: expect.stringContaining(cause) })
  })
})
