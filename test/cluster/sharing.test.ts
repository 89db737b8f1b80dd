import { randomBytes } from 'node:crypto'
import { describe, expect, test } from 'vitest'
import { connectClient, eventually, startHub } from '../support/hub.js'
import { nodeConfig, startNats } from '../support/nats.js'
import { lacks } from '../support/programs.js'

const KEPT = { protocolVersion: 5, clean: false, properties: { sessionExpiryInterval: 600 } }
const numbers = (count, from = 0) => Array.from({ length: count }, (_, index) => `${from + index}`)
const payloads = (client) => client.messages.map(({ payload }) => payload)
const publishAll = (client, topic, texts, options) =>
  Promise.all(texts.map((text) => client.publishAsync(topic, text, options)))

async function startNodes(count, input) {
  const nats = await startNats()
  const nodes = []
  for (const name of 'abc'.slice(0, count)) nodes.push(await startHub(nodeConfig(nats, name, input)))
  return Object.assign(nodes, { nats })
}

describe.skipIf(lacks('nats-server'))('nodes form one broker', () => {
  test('a message goes once to each node with a subscriber, and to no other', async () => {
    const [a, b, c] = await startNodes(3)
    const [one, two, publisher] = await Promise.all([b, b, a].map(({ url }) => connectClient(url)))
    await Promise.all([one, two].map((client) => client.subscribeAsync('t', { qos: 1 })))
    const received = ({ hub }) => hub.cluster.incarnation.member.bus.nats.connection.stats().inBytes
    const before = [received(b), received(c)]
    await publisher.publishAsync('t', Buffer.alloc(400_000), { qos: 1 })
    await eventually(() => expect([one.messages.length, two.messages.length]).toEqual([1, 1]))
    expect(received(b) - before[0]).toBeLessThan(600_000)
    expect(received(c) - before[1]).toBeLessThan(200_000)
  })

  test('once SUBACK has come, a publish on any node reaches the subscriber', async () => {
    const [a, b] = await startNodes(2)
    const [publisher, subscriber] = await Promise.all([a, b].map(({ url }) => connectClient(url)))
    for (const topic of numbers(100)) {
      await subscriber.subscribeAsync(topic)
      publisher.publish(topic, topic)
    }
    await eventually(() => expect(payloads(subscriber)).toEqual(numbers(100)))
  })

  test('any topic and client id work, and so does a payload above the limit of NATS, also retained', async () => {
    const nodes = await startNodes(2)
    const topic = 'a b/*/>/.//é'
    const payload = randomBytes(1_500_000).toString('hex')
    const subscriber = await connectClient(nodes[1].url, { clientId: 'x.* >', ...KEPT })
    await subscriber.subscribeAsync(topic, { qos: 2 })
    await (await connectClient(nodes[0].url)).publishAsync(topic, payload, { qos: 2, retain: true })
    const late = await connectClient((await startHub(nodeConfig(nodes.nats, 'late'))).url)
    await late.subscribeAsync('#')
    for (const client of [subscriber, late]) {
      await eventually(() =>
        expect(client.messages.map((got) => [got.topic, got.payload === payload])).toEqual([[topic, true]]),
      )
    }
  })

  test('routes run once, and $local stays on its node', async () => {
    const [a, b] = await startNodes(2, { subscriptions: [{ source: { topic: 't' }, target: { topic: 't/copy' } }] })
    const [remote, local, everything] = await Promise.all([a, b, b].map(({ url }) => connectClient(url)))
    await local.subscribeAsync('$local/t')
    await everything.subscribeAsync('t/#')
    await remote.publishAsync('t', 'far', { qos: 1 })
    await eventually(() => expect(everything.messages).toHaveLength(2))
    await everything.publishAsync('t', 'near', { qos: 1 })
    await eventually(() => expect(payloads(everything)).toEqual(['far', 'far', 'near', 'near']))
    await eventually(() => expect(payloads(local)).toEqual(['near']))
  })

  test('a shared group gets one copy in the whole cluster', async () => {
    const nodes = await startNodes(3)
    const members = await Promise.all(nodes.map(({ url }) => connectClient(url)))
    await Promise.all(members.map((member) => member.subscribeAsync('$share/g/t', { qos: 1 })))
    await Promise.all(members.map((member, index) => publishAll(member, 't', numbers(30, 30 * index), { qos: 1 })))
    await eventually(() => expect(members.flatMap(payloads).sort((x, y) => x - y)).toEqual(numbers(90)))
    for (const member of members) expect(member.messages.length).toBeGreaterThan(10)
  })

  test('writes to one retained topic on two nodes converge on all nodes, and so does a deletion', async () => {
    const nodes = await startNodes(3)
    const writers = await Promise.all(nodes.slice(0, 2).map(({ url }) => connectClient(url)))
    const values = () => nodes.map(({ broker }) => broker.retained.trie.get('r')?.toMessage().payload.toString())
    await Promise.all(
      writers.map(async (writer, index) => {
        for (const text of numbers(40, 100 * index)) await writer.publishAsync('r', text, { qos: 1, retain: true })
      }),
    )
    await eventually(() => expect([['39'], ['139']]).toContainEqual([...new Set(values())]))
    await writers[0].publishAsync('r', '', { qos: 1, retain: true })
    await eventually(() => expect(values()).toEqual([undefined, undefined, undefined]))
  })

  test('of clients that race for one id on different nodes, one stays', async () => {
    const nodes = await startNodes(3)
    for (const options of [{}, KEPT, KEPT]) {
      await Promise.allSettled(nodes.map(({ url }) => connectClient(url, { clientId: 'same', ...options })))
      await eventually(() => expect(nodes.map(({ broker }) => broker.sessions.size).sort()).toEqual([0, 0, 1]))
    }
  })

  test('with take-over, another user gets the id of a session on another node, and none of its messages', async () => {
    const permissions = ['pub', 'sub'].map((action) => ({ action, permit: ['#'] }))
    const [a, b] = await startNodes(2, {
      access: { ownedClientId: 'take-over' },
      principals: ['ann', 'bob'].map((username) => ({ username, password: 'pw', permissions })),
    })
    const ann = await connectClient(a.url, { clientId: 'id', username: 'ann', password: 'pw', ...KEPT })
    await ann.subscribeAsync('old', { qos: 1 })
    await ann.endAsync()
    await (await connectClient(a.url, { username: 'ann', password: 'pw' })).publishAsync('old', 'for ann', { qos: 1 })
    const bob = await connectClient(b.url, { clientId: 'id', username: 'bob', password: 'pw', ...KEPT })
    await bob.subscribeAsync('new', { qos: 1 })
    for (const topic of ['old', 'new']) await bob.publishAsync(topic, topic, { qos: 1 })
    await eventually(() => expect(bob.messages).toMatchObject([{ payload: 'new' }]))
    expect(bob.connack.sessionPresent).toBe(false)
  })

  test('another user cannot take a session that lives on another node', async () => {
    const permissions = [{ action: 'sub', permit: ['#'] }]
    const [a, b] = await startNodes(2, {
      principals: ['ann', 'bob'].map((username) => ({ username, password: 'pw', permissions })),
    })
    const ann = await connectClient(a.url, { clientId: 'id', username: 'ann', password: 'pw', ...KEPT })
    await expect(connectClient(b.url, { clientId: 'id', username: 'bob', password: 'pw' })).rejects.toThrow(
      'Not authorized',
    )
    await ann.subscribeAsync('t')
  })

  test.each([1, 2])('a session that hops from node to node under load gets all of QoS %i in order', async (qos) => {
    const nodes = await startNodes(3)
    const publishers = await Promise.all(nodes.map(({ url }) => connectClient(url)))
    let client = await connectClient(nodes[0].url, { clientId: 'hopper', ...KEPT })
    const { incomingStore } = client
    const clients = [client]
    await client.subscribeAsync('t/#', { qos })
    let hopping = true
    const counts = publishers.map(async (publisher, index) => {
      let count = 0
      for (; hopping; count += 10) await publishAll(publisher, `t/${index}`, numbers(10, count), { qos })
      return count
    })
    for (let hop = 1; hop <= 9; hop++) {
      await eventually(() => expect(client.messages.length).toBeGreaterThan(0))
      client.stream.destroy()
      client = await connectClient(nodes[hop % 3].url, { clientId: 'hopper', incomingStore, ...KEPT })
      clients.push(client)
      expect(client.connack.sessionPresent).toBe(true)
    }
    hopping = false
    for (const [index, count] of (await Promise.all(counts)).entries()) {
      await eventually(() => {
        const got = clients
          .flatMap(({ messages }) => messages.filter(({ topic }) => topic === `t/${index}`))
          .map(({ payload }) => payload)
        expect(qos === 1 ? [...new Set(got)] : got).toEqual(numbers(count))
      })
    }
  })

  test('a node that stops hands over its sessions, and what a broker stored alone joins the cluster', async () => {
    const alone = await startHub({ name: 'b' })
    const subscriber = await connectClient(alone.url, { clientId: 'old', ...KEPT })
    await subscriber.subscribeAsync('t', { qos: 1 })
    await subscriber.endAsync()
    await publishAll(await connectClient(alone.url), 't', numbers(50), { qos: 1, retain: true })
    const [a] = await startNodes(1).then(async (nodes) => {
      const b = await alone.restart(nodeConfig(nodes.nats, 'b'))
      await publishAll(await connectClient(b.url), 't', numbers(50, 50), { qos: 1 })
      await b.hub.stop()
      return nodes
    })
    await eventually(() => expect(a.hub.cluster.membership.entries.size).toBe(1))
    const back = await connectClient(a.url, { clientId: 'old', ...KEPT })
    await back.subscribeAsync('t', { qos: 1 })
    await eventually(() => expect(payloads(back)).toEqual([...numbers(100), '49']))
  })
})
