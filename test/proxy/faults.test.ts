import fc from 'fast-check'
import { describe, expect, it, vi } from 'vitest'
import { ClientRecord } from '../../src/proxy/faults/coping.js'
import { parseFault } from '../../src/proxy/faults/rules.js'
import { UserError } from '../../src/text/user-error.js'
import { connectClient, eventually, startHub } from '../support/hub.js'
import { attempt, connect, numbers, persistent, texts } from '../support/raw-client.js'
import { startPlayed, startProxy } from './support.js'

const message = (payload) => ({ cmd: 'publish', topic: 't', payload, qos: 0 })

describe('a rule', () => {
  it('is read whatever its letter case and spaces', () => {
    expect(parseFault('Delay:PUBACK, for=2s, client=Dev=1, chance=20%, from=broker, after=3, times=2')).toMatchObject({
      action: 'delay',
      type: 4,
      ms: 2000,
      clientId: 'Dev=1',
      chance: 0.2,
      direction: 'out',
      after: 3,
      times: 2,
    })
  })

  it.each([
    ['lose:puback', 'is no fault'],
    ['drop:ack', 'no packet type'],
    ['delay:publish', 'needs a duration'],
    ['drop,for=1s', 'takes no duration'],
    ['drop,chance=20', 'such as 20%'],
    ['refuse:publish', 'CONNECT'],
    ['drop,often', 'no option'],
  ])('%s is refused', (text, why) => expect(() => parseFault(text)).toThrow(why))

  it('of any text is read or refused in words', () => {
    const word = fc.oneof(
      fc.constantFrom('drop', 'stall', ':', ',', '=', 'for', 'from', 'chance', '1', 's', '%'),
      fc.string(),
    )
    const property = fc.property(fc.array(word), (words) => {
      try {
        expect(parseFault(words.join('')).chance).toBeGreaterThan(0)
      } catch (error) {
        expect(error).toBeInstanceOf(UserError)
      }
    })
    fc.assert(property, { seed: 17, numRuns: 2000 })
  })
})

describe('a fault', () => {
  async function survivors(seed, clientId = 'device') {
    const proxy = await startPlayed({ faults: ['drop:publish,chance=50%,client=device'], seed })
    const { client, broker, up } = await proxy.link(clientId)
    client.send(...numbers(60).map(message))
    await up({ cmd: 'pingreq' })
    expect(await proxy.settled('fault')).toHaveLength(60 - broker.packets.length)
    return texts(broker.packets)
  }

  it('strikes the same packets for the same seed, shows in the trace, and spares other clients', async () => {
    const first = await survivors(1)
    expect(first.length).toBeGreaterThan(15)
    expect(first.length).toBeLessThan(45)
    expect(await survivors(1)).toEqual(first)
    expect(await survivors(2)).not.toEqual(first)
    expect(await survivors(1, 'another')).toEqual(numbers(60))
  })

  it.each(['delay', 'stall'])('can %s a packet, which nothing overtakes, not even the close', async (action) => {
    const proxy = await startPlayed({ faults: [`${action}:publish,for=300ms,after=1,times=1`] })
    const { client, broker } = await proxy.link('device')
    const sentAt = performance.now()
    client.send(...numbers(3).map(message))
    client.socket.end()
    expect(texts(await broker.closed())).toEqual(numbers(3))
    expect(performance.now() - sentAt).toBeGreaterThanOrEqual(299)
  })

  it('stalls both directions', async () => {
    const proxy = await startPlayed({ faults: ['stall:pingreq,for=300ms'] })
    const { client, down } = await proxy.link('device')
    const sentAt = performance.now()
    client.send({ cmd: 'pingreq' })
    await proxy.line({ type: 'fault', action: 'stall' })
    await down(message('held'))
    expect(performance.now() - sentAt).toBeGreaterThanOrEqual(299)
  })

  it('cuts the link in mid-packet', async () => {
    const proxy = await startPlayed({ faults: ['truncate:publish,from=broker'] })
    const { client, broker } = await proxy.link('device', { version: 4 })
    let received = 0
    client.socket.on('data', ({ length }) => (received += length))
    broker.send(message('x'.repeat(100)))
    expect([await client.closed(), await broker.closed()]).toEqual([[], []])
    expect(received).toBeGreaterThan(0)
    await proxy.line({ type: 'fault', reason: expect.stringContaining(`after ${received} of the 105 bytes`) })
    await proxy.line({ type: 'disconnected', code: 'injected' })
  })

  it('refuses connects in each version, without the broker', async () => {
    const hub = await startHub()
    const { port } = await startProxy(hub.url, { faults: ['refuse,times=2'] })
    expect((await attempt(port, { clientId: 'device', version: 4 })).connack.returnCode).toBe(3)
    expect((await attempt(port, { clientId: 'device' })).connack.reasonCode).toBe(0x88)
    await connect(port, { clientId: 'device' })
  })

  it('is not blamed on the broker', async () => {
    const hub = await startHub()
    const proxy = await startProxy(hub.url, { faults: ['drop:publish,from=broker'] })
    const client = await connect(proxy.port)
    await client.subscribe('t', 0)
    await client.publish('t', 'x')
    await proxy.line({ type: 'fault' })
    expect(await proxy.settled('delivery')).not.toContainEqual(expect.objectContaining({ outcome: 'dropped' }))
  })
})

describe('the report', () => {
  it('says that MQTT.js resends, subscribes again and comes back', async () => {
    const hub = await startHub()
    const faults = ['cut:puback,from=broker,times=1', 'refuse,after=1,times=2']
    const { proxy, url } = await startProxy(hub.url, { faults })
    const options = { clientId: 'js', reconnectPeriod: 50, reconnectOnConnackError: true }
    const client = (await connectClient(url, options)).on('error', () => {})
    await client.subscribeAsync('commands/#')
    await client.publishAsync('t', 'x', { qos: 1 })
    await eventually(() => expect(proxy.coping.report()[0].subscriptions).toEqual({ lost: 1, missing: [] }))
    const [{ unacknowledged, reconnects, ...report }] = proxy.coping.report()
    expect(report).toMatchObject({ clientId: 'js', faults: { cut: 1, refuse: 2 }, keepsSession: false })
    expect(unacknowledged.resentWithDup + unacknowledged.resentWithoutDup).toBe(1)
    expect(reconnects).toMatchObject({ cameBack: true, waitsMs: [expect.objectContaining({ length: 3 })] })
  })

  it('tells the ways to resend apart', async () => {
    const hub = await startHub()
    const { proxy, port } = await startProxy(hub.url, { faults: ['drop:puback,times=4'] })
    const first = await connect(port, persistent('device'))
    const messages = numbers(4).map((payload) => first.message('t', payload))
    first.send(...messages)
    await first.ping()
    await first.hangUp()
    const second = await connect(port, persistent('device'))
    second.send({ ...messages[0], dup: true }, messages[1], { ...messages[2], messageId: 99 })
    for (let count = 0; count < 3; count++) await second.next('puback')
    expect(proxy.coping.report()).toMatchObject([
      { keepsSession: true, unacknowledged: { resentWithDup: 1, resentWithoutDup: 1, resentAsNew: 1, notResent: 1 } },
    ])
  })

  it('names a filter that was not asked for again, and a client that stayed away', async () => {
    const hub = await startHub()
    const { proxy, port } = await startProxy(hub.url, { faults: ['cut:pingreq'] })
    for (const filters of [['a', 'b'], ['a']]) {
      const client = await connect(port, { clientId: 'device' })
      for (const filter of filters) await client.subscribe(filter)
      client.send({ cmd: 'pingreq' })
      await client.closed()
    }
    expect(proxy.coping.report()).toMatchObject([
      { subscriptions: { missing: ['b'] }, reconnects: { cameBack: false } },
    ])
  })

  it.each([
    ['growing', [1000, 2100, 3900, 8000]],
    ['growing', [0, 700, 600, 3000, 2500]],
    ['constant', [0, 1000, 1010, 990]],
    ['constant', [5000, 5000]],
    ['none', [3, 1, 20]],
    ['unknown', [1000]],
  ])('calls the back-off %s for waits of %j', (backOff, waits) => {
    let now = 0
    const clock = vi.spyOn(performance, 'now').mockImplementation(() => now)
    const record = new ClientRecord('device')
    for (const wait of [0, ...waits]) {
      const link = {}
      now += wait
      record.sent(link, { type: 1, connect: { clean: true } })
      record.ended(link)
    }
    clock.mockRestore()
    expect(record.report().reconnects).toMatchObject({ backOff, waitsMs: [waits] })
  })
})
