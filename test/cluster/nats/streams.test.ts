import { setImmediate as nextTurn } from 'node:timers/promises'
import fc from 'fast-check'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { Bus } from '../../../src/cluster/nats/bus.js'
import { scan } from '../../../src/cluster/nats/scan.js'
import { eventually, startHub } from '../../support/hub.js'
import { NATS_SERVERS, nodeConfig, startNats } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { connect, numbers, persistent } from '../../support/raw-client.js'
import { startNodes } from '../support/nodes.js'

test('a scan misses no key that is rewritten meanwhile', async () => {
  const keys = numbers(10)
  const rewrites = fc.array(fc.array(fc.constantFrom(...keys), { maxLength: 2 }), { minLength: 30, maxLength: 30 })
  const findsAll = async (beforeEachAnswer) => {
    const stream = new Map(keys.map((key, index) => [key, index + 1]))
    const bus = {
      async next(_stream, _key, from) {
        await nextTurn()
        for (const key of beforeEachAnswer.shift() ?? []) stream.set(key, Math.max(...stream.values()) + 1)
        const [found] = [...stream].filter(([, seq]) => seq >= from).sort((one, other) => one[1] - other[1])
        return found ? { subject: found[0], seq: found[1] } : null
      },
    }
    const found = new Set()
    for await (const { subject } of scan(bus, 'members', '*', 1)) found.add(subject)
    expect(found.size).toBe(keys.length)
  }
  await fc.assert(
    fc.asyncProperty(rewrites, (plan) => findsAll([...plan])),
    { seed: 1, numRuns: 500 },
  )
})

/** A node with that many retained topics, one of them in parts, and one more that was deleted. */
async function startRetaining(nats, count) {
  const node = await startHub(nodeConfig(nats, 'a'))
  await eventually(() => expect(node.hub.cluster.cutOff).toBeUndefined())
  const publisher = await connect(node.port)
  const retainAll = async (topics) => {
    publisher.send(...topics.map((topic) => publisher.message(topic, topic, { retain: true, qos: 0 })))
    await publisher.ping()
    await node.broker.saved()
  }
  // The large message is early in the stream, but after a consumer's first pull.
  await retainAll(numbers(count + 1).slice(0, 200))
  await publisher.publish('1', 'large'.repeat(200_000), { retain: true })
  await retainAll(numbers(count + 1).slice(200))
  await publisher.publish('2', '', { retain: true })
  expect(node.broker.retained.count).toBe(count)
  return node
}

const retainedBy = ({ broker }) =>
  [...broker.retained.trie.values()]
    .map((entry) => entry.toMessage())
    .map(({ topic, payload }) => `${topic} ${payload.length} ${payload.subarray(0, 10)}`)
    .filter((line) => !line.startsWith('$SYS'))
    .sort()

describe.skipIf(lacks('nats-server'))('what a cluster keeps', () => {
  test('deletions of retained messages leave the stream, except for the latest', async () => {
    const { a } = await startNodes(['a'])
    const { reader, member } = a.hub.cluster.incarnation
    const publisher = await connect(a.port)
    await publisher.publish('large', Buffer.alloc(1_000_000), {
      retain: true,
      properties: { messageExpiryInterval: 1 },
    })
    await publisher.publish('kept', 'yes', { retain: true })
    publisher.send(...numbers(600).map((topic) => publisher.message(topic, '', { retain: true })))
    await publisher.ping()
    await eventually(() => expect(a.hub.cluster.retained.own.size).toBe(0))
    onTestFinished(() => vi.useRealTimers())
    vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 120_000 })
    await reader.tidy(true, 10)
    const stream = member.bus.streamName('retained')
    // The one retained message that remains, the stream's three notes, and the deletion that replaced the expired one.
    const size = async () => (await member.bus.nats.manager.streams.info(stream)).state.messages
    await eventually(async () => expect(await size()).toBe(10 + 5))
  })

  const setups = NATS_SERVERS.flatMap((program) => [1, 3].map((servers) => [servers, program]))
  test.each(setups)('a node that joins reads retained messages in bulk, from %i of %s', async (servers, program) => {
    const nats = await startNats(servers, [], program)
    const a = await startRetaining(nats, 2000)
    const next = vi.spyOn(Bus.prototype, 'next')
    onTestFinished(() => next.mockRestore())
    const b = await startHub(nodeConfig(nats, 'b'))
    await eventually(() => expect(b.hub.cluster.cutOff).toBeUndefined())
    expect(retainedBy(b)).toEqual(retainedBy(a))
    const asked = next.mock.calls.filter((_, call) => next.mock.contexts[call] === b.hub.cluster.bus)
    expect(asked.length).toBeLessThan(1000)
  })

  test('a bulk read ends at a message that is lost on the way', async () => {
    const { bus, signal } = (await startRetaining(await startNats(), 1000)).hub.cluster.incarnation.member
    const { connection } = bus.nats
    const subscribe = connection.subscribe.bind(connection)
    let count = 0
    vi.spyOn(connection, 'subscribe').mockImplementationOnce((subject, { callback }) =>
      subscribe(subject, { callback: (...args) => ++count === 100 || callback(...args) }),
    )
    const read = []
    for await (const { seq } of bus.nats.bulkRead(bus.streamName('retained'), signal)) read.push(seq)
    expect(read).toHaveLength(99)
  })

  test('a full backlog refuses publishes on other nodes, loses none that it accepted, and accepts them again once drained', async () => {
    const { a, b } = await startNodes(['a', 'b'], { all: { storage: { max: '4MB' } } })
    const away = await connect(a.port, persistent('device'))
    await away.subscribe('t')
    await away.disconnect()
    const publisher = await connect(b.port)
    const publish = async (number) => (await publisher.publish('t', `${number}`.padEnd(50_000))).reasonCode
    let taken = 0
    while (taken < 200 && (await publish(taken)) === 0) taken++
    expect(await publish(taken)).toBe(0x97)
    const back = await connect(a.port, persistent('device'))
    expect((await back.receive(taken)).map(({ text }) => text.trim())).toEqual(numbers(taken))
    await eventually(async () => expect(await publish(taken)).toBe(0))
  })

  test('a session forgets the nodes that are gone', async () => {
    const { nats, a } = await startNodes(['a'])
    const subscriber = await connect(a.port, persistent('device'))
    await subscriber.subscribe('t')
    const b = await startHub(nodeConfig(nats, 'b'))
    await (await connect(b.port)).publish('t', 'hello')
    await subscriber.receive()
    const known = () => Object.keys(a.broker.sessions.get('device').passport.cursors)
    expect(known()).toHaveLength(1)
    await b.hub.stop()
    await eventually(() => expect(known()).toEqual([]))
  })
})
