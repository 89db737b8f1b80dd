import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { KIB, MIB } from '../broker/support.js'
import { hubctl, tempFolder } from '../support/cli.js'
import { eventually, startServe } from '../support/hub.js'
import { attempt, connect, numbers, open, persistent, texts } from '../support/raw-client.js'
import { canMount, smallDisk } from '../support/small-disk.js'

// For a long run: STRESS_ROUNDS=6 STRESS_SEED=7 npx vitest run test/durability/small-machine.test.ts
const ROUNDS = Number(process.env.STRESS_ROUNDS ?? 2)
const SEED = Number(process.env.STRESS_SEED ?? 1)
const heap = (megabytes) => ({ NODE_OPTIONS: `--max-old-space-size=${megabytes}` })
const deep = (name) => `${name}${'/a'.repeat(127)}`
const subscribePacket = (filters, properties) => ({
  cmd: 'subscribe',
  messageId: 1,
  properties,
  subscriptions: filters.map((topic) => ({ topic, qos: 1 })),
})

/** Publishes in one write. Returns the messages that were acknowledged, which may be fewer if the connection ends. */
async function publishAll(client, messages) {
  const byId = new Map(messages.map((message) => [message.messageId, message]))
  const accepted = []
  let left = messages.length
  client.send(...messages)
  for await (const { cmd, messageId, reasonCode } of client) {
    if (cmd !== 'puback') continue
    if (reasonCode < 0x80) accepted.push(byId.get(messageId))
    if (--left === 0) break
  }
  return accepted
}

/** Each load runs until the broker refuses it, or for a bounded count. `acknowledged` collects what the broker has acknowledged. */
const ABUSES = {
  async retained(port, name, acknowledged) {
    const client = await connect(port)
    for (let round = 0, taken = 1; taken > 0 && round < 400; round++) {
      const topicOf = (each) => (each < 20 ? deep(`${name}-${round}-${each}`) : `r/${name}/${round}/${each}`)
      const make = (each) => client.message(topicOf(each), Buffer.alloc(KIB, 'r'), { retain: true })
      const accepted = await publishAll(client, numbers(200).map(make))
      acknowledged.retained.push(...accepted.slice(-1).map(({ topic }) => topic))
      taken = accepted.length
    }
  },
  async sessions(port, name, acknowledged) {
    for (const index of numbers(2000)) {
      const client = await attempt(port, persistent(`${name}-${index}`))
      if (client.connack.reasonCode !== 0) return
      acknowledged.sessions.push(client.clientId)
      client.send(subscribePacket(numbers(10).map((each) => deep(`s-${name}-${index}-${each}`))))
      const { granted } = await client.next('suback')
      await client.disconnect()
      if (granted.includes(0x97)) return
    }
  },
  async 'queued deliveries'(port, name) {
    for (const index of numbers(100)) {
      const client = await attempt(port, persistent(`${name}-${index}`))
      if (client.connack.reasonCode === 0) await client.subscribe(`fan/${name}`)
      await client.hangUp()
    }
    const client = await connect(port)
    for (let round = 0, taken = 1; taken > 0 && round < 100; round++) {
      const messages = numbers(500).map((text) => client.message(`fan/${name}`, text))
      taken = (await publishAll(client, messages)).length
    }
  },
  async 'large messages for stalled readers'(port, name) {
    for (const index of numbers(15)) {
      const stalled = await connect(port)
      await stalled.subscribe(`large/${name}/${index}`, 0)
      stalled.socket.pause()
      const client = await connect(port)
      await publishAll(client, [client.message(`large/${name}/${index}`, Buffer.alloc(15 * MIB))])
    }
  },
  async 'many large stored messages at once'(port, _name, acknowledged) {
    const clients = await Promise.all(numbers(150).map(() => connect(port)))
    const publish = async (client) => {
      const message = client.message('ledger', `${client.clientId} `.padEnd(256 * KIB, '.'))
      if ((await publishAll(client, [message])).length > 0) acknowledged.messages.add(client.clientId)
    }
    await Promise.all(clients.map(publish))
  },
  async 'overlapping filters'(port) {
    const client = await connect(port)
    const filterOf = (bits) => numbers(14).map((level) => ((bits >> level) & 1 ? '+' : 'a'))
    const filters = numbers(2 ** 14).map((bits) => filterOf(bits).join('/'))
    client.send(subscribePacket(filters, { subscriptionIdentifier: 1 }))
    await publishAll(
      client,
      numbers(200).map((text) => client.message(filters[0], text)),
    )
    const huge = await open(port)
    huge.send(Buffer.from([0x82, 0xff, 0xff, 0xff, 0x05]))
    await huge.closed()
  },
}

/** Publishes throughout, as a well-behaved device would. */
async function keepLedger(port, name, acknowledged, running) {
  const client = await connect(port)
  for (let number = 0; running.yes && !client.ended; number++) {
    const text = `${name}-${number}`
    if ((await publishAll(client, [client.message('ledger', text)])).length > 0) acknowledged.messages.add(text)
    await new Promise((resolve) => setTimeout(resolve, 20))
  }
}

describe.skipIf(!canMount)('on a 256 MB heap and a 300 MiB disk', () => {
  test(`${ROUNDS} rounds of abuse (seed ${SEED}), each ended by kill -9, lose nothing acknowledged`, {
    timeout: 300_000 * ROUNDS,
  }, async () => {
    const disk = await smallDisk(300 * MIB)
    const folder = tempFolder()
    const serve = () => startServe({ storage: { dir: disk.data } }, { folder, env: heap(256) })
    const names = Object.keys(ABUSES)
    const orders = fc.sample(fc.shuffledSubarray(names, { minLength: names.length }), { seed: SEED, numRuns: ROUNDS })
    const acknowledged = { messages: new Set(), retained: [], sessions: [] }
    let broker = await serve()
    const reader = await connect(broker.port, persistent('reader'))
    await reader.subscribe('ledger')
    await reader.disconnect()

    let log = ''
    for (const [round, order] of orders.entries()) {
      const { port, child, done } = broker
      const running = { yes: true }
      const ledger = keepLedger(port, `device-${round}`, acknowledged, running)
      const inTurn = async (abuses) => {
        for (const name of abuses) await ABUSES[name](port, `${names.indexOf(name)}.${round}`, acknowledged)
      }
      await Promise.all([inTurn(order.slice(0, 3)), inTurn(order.slice(3))])
      await (await connect(port)).ping()
      child.kill('SIGKILL')
      running.yes = false
      await ledger
      const { signal, stderr } = await done
      expect(signal).toBe('SIGKILL')
      log += stderr
      broker = await serve()
    }
    expect(log).toContain('limits.state')
    expect(log).not.toContain('an error in hubctl')

    const { port } = broker
    expect(acknowledged.messages.size).toBeGreaterThan(0)
    const back = await connect(port, persistent('reader'))
    while (acknowledged.messages.size > 0) acknowledged.messages.delete((await back.receive())[0].text.split(' ')[0])
    for (const clientId of acknowledged.sessions) {
      const client = await connect(port, persistent(clientId))
      expect(client.connack.sessionPresent).toBe(true)
      await client.disconnect({ properties: { sessionExpiryInterval: 0 } })
    }
    const probe = await connect(port)
    for (const topic of acknowledged.retained) {
      await probe.subscribe(topic, 0)
      expect((await probe.next('publish')).topic).toBe(topic)
      await probe.unsubscribe(topic)
    }
    await probe.subscribe('live')
    await probe.publish('live', 'still serving')
    expect(texts(await probe.receive())).toEqual(['still serving'])
  })
})

test('a store too large for the heap says how much it needs, and opens whole with that', {
  timeout: 180_000,
}, async () => {
  const first = await startServe({}, { env: heap(1024) })
  const client = await connect(first.port)
  for (const round of numbers(25)) {
    const messages = numbers(200).map((each) => client.message(deep(`${round}-${each}`), 'x', { retain: true }))
    expect(await publishAll(client, messages)).toHaveLength(200)
  }
  first.child.kill('SIGTERM')
  await first.done
  const refused = await hubctl(['serve', '--config', first.file], { env: heap(96) })
  expect(refused.code).toBe(1)
  const [, megabytes] = /--max-old-space-size=(\d+)/.exec(refused.stderr)
  const again = await startServe({}, { folder: first.folder, env: heap(megabytes) })
  await eventually(async () => {
    const { stdout } = await hubctl(['metrics', '--json', '--config', again.file])
    expect(stdout).toMatch(/"retained\/count": ?5000\b/)
  })
})
