import fc from 'fast-check'
import { expect, test } from 'vitest'
import { startHub } from '../support/hub.js'
import { connectInMemory } from '../support/memory-wire.js'
import { MAX_INFLIGHT, Model } from './model.js'

// For a long run: MODEL_RUNS=500 MODEL_SEED=7 npx vitest run test/durability/model.test.ts
const RUNS = Number(process.env.MODEL_RUNS ?? 8)
const SEED = Number(process.env.MODEL_SEED ?? 1)
// Time moves in steps of 100 s and deadlines fall between them, so the real time that a run takes does not count.
const STEP = 100
const CONFIG = { sessions: { expiry: '450s' }, message: { egress: { qos1: { buffer: { size: MAX_INFLIGHT } } } } }

const any = fc.constantFrom
const id = any('x', 'y', 'z')
const qos = any(0, 1, 2)
const topic = any('a', 'a/b', 'a/c', 'b')
const filter = any('a', 'a/b', 'a/+', 'a/#', '+', '#')
const step = (weight, name, fields = {}) => ({ weight, arbitrary: fc.record({ name: fc.constant(name), ...fields }) })
const steps = fc.oneof(
  step(6, 'connect', {
    id,
    version: any(4, 5, 5),
    clean: any(true, ...Array(7).fill(false)),
    expiry: any(0, 250, 950, 950, 950),
    will: fc.option(fc.record({ topic, qos, payload: any('gone') }), { nil: undefined, freq: 2 }),
  }),
  step(1, 'leave', { id, how: any('politely', 'abruptly') }),
  step(4, 'subscribe', { id, filter, qos }),
  step(1, 'unsubscribe', { id, filter }),
  step(12, 'publish', {
    id,
    topic,
    qos,
    retain: any(true, false, false),
    messageId: any(1, 2, 3),
    size: any(0, 9, 9, 20_000, 70_000),
    expiry: any(undefined, undefined, 150),
  }),
  step(4, 'release', { id, messageId: any(1, 2, 3) }),
  step(12, 'answer', { id, index: fc.nat(MAX_INFLIGHT - 1) }),
  step(1, 'wait'),
  step(1, 'restart', { down: any(0, STEP) }),
  step(1, 'probe'),
)

const brief = (text) => `${text.slice(0, 9)} (${text.length})`

/** Takes each step on a real hub and on the model. Except for `connect`, a step with an `id` needs that client online. */
class Run {
  readonly model = new Model()
  readonly clients = new Map()
  private published = 0

  constructor(private hub) {}

  async connect({ id, version, clean, expiry, will }) {
    const properties = { sessionExpiryInterval: expiry }
    const client = await connectInMemory(this.hub.broker, { clientId: id, version, clean, will, properties })
    this.clients.set(id, client)
    const present = this.model.connect(id, { clean, will, expiry: version === 5 ? expiry : clean ? 0 : 450 })
    expect(client.connack.sessionPresent).toBe(present)
  }

  async leave({ id, how }, client = this.clients.get(id)) {
    await (how === 'politely' ? client.disconnect() : client.hangUp())
    this.clients.delete(id)
    this.model.leave(id, how)
  }

  // Retained messages come in no set order, so only `probe` asks for them.
  async subscribe({ id, filter, qos }, client) {
    if (client.version !== 5) return
    await client.subscribe(filter, qos, { rh: 2 })
    this.model.sessions.get(id).filters.set(filter, qos)
  }

  async unsubscribe({ id, filter }, client) {
    await client.unsubscribe(filter)
    this.model.sessions.get(id).filters.delete(filter)
  }

  async publish({ id, size, expiry, name: _, ...fields }, client) {
    const payload = size === 0 ? '' : `${++this.published}`.padEnd(size, '.')
    const properties = expiry && client.version === 5 ? { messageExpiryInterval: expiry } : undefined
    const message = { cmd: 'publish', ...fields, payload, properties }
    client.send(message)
    if (message.qos > 0) await client.next(message.qos === 1 ? 'puback' : 'pubrec')
    this.model.publish(id, message)
  }

  async release({ id, messageId }, client) {
    client.send({ cmd: 'pubrel', messageId })
    const known = this.model.sessions.get(id).unreleased.delete(messageId)
    const { reasonCode } = await client.next('pubcomp')
    if (client.version === 5) expect(reasonCode).toBe(known ? 0 : 0x92)
  }

  answer({ id, index }, client) {
    const { inFlight } = this.model.sessions.get(id)
    const delivery = inFlight[index % inFlight.length]
    if (delivery === undefined) return
    const cmd = delivery.qos === 1 ? 'puback' : delivery.released ? 'pubcomp' : 'pubrec'
    client.send({ cmd, messageId: delivery.messageId })
    this.model.answer(id, delivery)
  }

  async wait() {
    await this.hub.skip(1000 * STEP)
    this.model.wait(STEP)
  }

  async restart({ down }) {
    // A shutdown publishes wills in no set order.
    for (const id of this.clients.keys()) {
      if (this.model.sessions.get(id).will) await this.leave({ id, how: 'abruptly' })
    }
    await this.compare()
    for (const id of this.clients.keys()) this.model.leave(id, 'politely')
    this.clients.clear()
    this.hub = await this.hub.restart(CONFIG, 1000 * down)
    this.model.wait(down)
  }

  async probe() {
    const probe = await connectInMemory(this.hub.broker)
    await probe.subscribe('#', 0)
    const found = (await probe.take(this.model.retained.size)).map(({ topic, text }) => `${topic} ${brief(text)}`)
    const kept = [...this.model.retained.values()].map(({ topic, payload }) => `${topic} ${brief(payload)}`)
    expect(found.sort()).toEqual(kept.sort())
    await probe.expectNothing()
    await probe.disconnect()
  }

  async compare() {
    for (const [id, client] of this.clients) {
      const due = this.model.sessions.get(id).due.splice(0)
      const releases = []
      for (const { delivery, dup } of due) {
        const packet = await client.next(delivery.released ? 'pubrel' : 'publish')
        if (delivery.released) releases.push([packet.messageId, delivery.messageId])
        else {
          expect(brief(packet.text)).toBe(brief(delivery.payload))
          delivery.messageId ??= packet.messageId
          expect(packet).toMatchObject({ topic: delivery.topic, qos: delivery.qos, dup })
          expect(packet.messageId).toBe(delivery.messageId)
        }
      }
      expect(releases.map(([got]) => got).sort()).toEqual(releases.map(([, wanted]) => wanted).sort())
      await client.expectNothing()
    }
  }

  /** With every session gone, nothing may be left. */
  async finish() {
    for (const id of this.clients.keys()) await this.leave({ id, how: 'politely' })
    await this.hub.skip(1000_000)
    await this.hub.broker.saved()
    const { sessions, subscriptions, backlog } = this.hub.broker
    expect([sessions.size, subscriptions.trie.size, backlog.slots.count]).toEqual([0, 0, 0])
    expect([backlog.storedBytes, backlog.memoryBytes]).toEqual([0, 0])
  }
}

const seeds = Array.from({ length: RUNS }, (_, run) => 1000 * SEED + run)
test.each(seeds)(
  'random connects, subscriptions, publishes, acks, time and restarts match the model (seed %i)',
  async (seed) => {
    const run = new Run(await startHub(CONFIG))
    for (const step of fc.sample(steps, { seed, numRuns: 500, unbiased: true })) {
      const client = run.clients.get(step.id)
      if (client === undefined && step.id !== undefined && step.name !== 'connect') continue
      await run[step.name](step, client)
      await run.compare()
    }
    await run.finish()
  },
)
