import fc from 'fast-check'
import { expect, test } from 'vitest'
import { createAccess } from '../../src/auth/rules.js'
import { Broker } from '../../src/broker/broker.js'
import { configFrom } from '../../src/config/load.js'
import { startBareBroker } from '../support/bare-broker.js'
import { openInMemory } from '../support/memory-wire.js'
import { connect, connectPacket, numbers, persistent } from '../support/raw-client.js'

test.each(['a reconnect', 'a restart'])(
  'after %s, PUBRELs keep the order of their PUBRECs [MQTT-4.6.0-4]',
  async (how) => {
    const hub = await startBareBroker()
    const [first, publisher] = [await connect(hub.port, persistent('s')), await connect(hub.port)]
    await first.subscribe('t', 2)
    for (const text of numbers(4)) await publisher.publish('t', text, { qos: 2 })
    const ids = (await first.take(4)).map(({ messageId }) => messageId)
    for (const messageId of ids.slice(0, 2)) {
      first.send({ cmd: 'pubrec', messageId })
      await first.next('pubrel')
    }
    await first.hangUp()
    const { port } = how === 'a restart' ? await hub.restart() : hub
    const second = await connect(port, persistent('s', { properties: { receiveMaximum: 1 } }))
    const released = []
    while (released.length < 4) {
      const { cmd, messageId } = await second.next()
      if (cmd === 'pubrel') released.push(messageId)
      second.send({ cmd: cmd === 'pubrel' ? 'pubcomp' : 'pubrec', messageId })
    }
    expect(released).toEqual(ids)
  },
)

const step = fc.oneof(
  { weight: 3, arbitrary: fc.record({ publish: fc.constantFrom(1, 2, 2) }) },
  { weight: 3, arbitrary: fc.record({ receive: fc.integer({ min: 1, max: 3 }) }) },
  { weight: 1, arbitrary: fc.record({ complete: fc.integer({ min: 1, max: 3 }) }) },
  { weight: 1, arbitrary: fc.record({ wait: fc.constantFrom(4000, 7000) }) },
  // An eager client acknowledges messages from its last connection before they are resent.
  { weight: 2, arbitrary: fc.record({ resume: fc.constantFrom(1, 2, 3, 100), eager: fc.nat(2) }) },
)

/** Checks the order on each connection, and returns the messages in the order they were released. */
async function converse(version, steps) {
  const deferred = []
  let now = 0
  const clock = { monotonic: () => now, wall: () => now, defer: (task) => deferred.push(task), after() {} }
  const config = configFrom({ message: { egress: { qos1: { retry: { interval: '10s' } } } } })
  const broker = new Broker(config, createAccess(config), { commit: async () => {} }, clock)
  broker.events.bug.on((error) => expect.unreachable(error.stack))
  const publisher = openInMemory(broker)
  publisher.send(connectPacket())
  // Packet ids count up from 1, so their order is that of the messages.
  const unanswered = new Map()
  const uncompleted = new Set()
  const released = new Set()
  const numberOf = new Map()
  let client: ReturnType<typeof openInMemory>
  let seen: Record<string, Set<number>>

  const resume = (receiveMaximum) => {
    client = openInMemory(broker, version)
    client.send(connectPacket(persistent('s', { version, properties: { receiveMaximum } })))
    seen = { publish: new Set(), pubrel: new Set() }
    uncompleted.clear()
  }
  const receive = (count) => {
    for (const [messageId, qos] of [...unanswered].slice(0, count)) {
      client.send({ cmd: qos === 1 ? 'puback' : 'pubrec', messageId })
      unanswered.delete(messageId)
    }
  }
  const complete = (count) => {
    for (const messageId of [...uncompleted].slice(0, count)) {
      client.send({ cmd: 'pubcomp', messageId })
      uncompleted.delete(messageId)
    }
  }
  const settle = async () => {
    broker.tick()
    while (deferred.length > 0) await deferred.shift()()
    for (const { cmd, messageId, qos, text } of client.packets.splice(0)) {
      seen[cmd]?.add(messageId)
      if (cmd === 'publish') unanswered.set(messageId, qos)
      if (cmd === 'publish') numberOf.set(messageId, Number(text))
      if (cmd === 'pubrel') for (const set of [uncompleted, released]) set.add(messageId)
    }
    for (const ids of Object.values(seen)) expect([...ids]).toEqual([...ids].sort((one, other) => one - other))
  }

  resume(100)
  client.send({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic: 't', qos: 2 }] })
  for (const [index, each] of steps.entries()) {
    if (each.publish) publisher.send(publisher.message('t', `${index}`, { qos: each.publish }))
    if (each.resume) resume(each.resume)
    receive(each.receive ?? each.eager ?? 0)
    complete(each.complete ?? 0)
    now += each.wait ?? 0
    await settle()
  }
  while (unanswered.size + uncompleted.size > 0) {
    receive(1)
    complete(1)
    await settle()
  }
  return [...released].map((messageId) => numberOf.get(messageId))
}

test('PUBLISH and PUBREL keep their order over any resumes, Receive Maximums and resends [MQTT-4.6.0-1] [MQTT-4.6.0-4]', async () => {
  const steps = fc.array(step, { minLength: 10, maxLength: 40, size: 'max' })
  const property = fc.asyncProperty(fc.constantFrom(4, 5), steps, async (version, steps) => {
    expect(await converse(version, steps)).toEqual(
      steps.flatMap(({ publish }, index) => (publish === 2 ? [index] : [])),
    )
  })
  await fc.assert(property, { seed: Number(process.env.MODEL_SEED ?? 1), numRuns: 150 })
})
