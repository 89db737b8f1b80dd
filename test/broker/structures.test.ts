import fc from 'fast-check'
import { expect, test } from 'vitest'
import { CAPACITY, TopicIndex } from '../../src/broker/routing/topic-index.js'
import { MemoryBudget } from '../../src/broker/runtime/memory-budget.js'
import { Timer, Timers } from '../../src/broker/runtime/timers.js'
import { AwaitingPubrel } from '../../src/broker/session/awaiting-pubrel.js'
import { Inflight } from '../../src/broker/session/inflight.js'
import { Topic } from '../../src/topics/topic.js'

const SEEDED = { seed: 1, numRuns: 100 }
const steps = (...names) =>
  fc.array(fc.tuple(fc.constantFrom(...names), fc.nat(40), fc.nat(100)), { maxLength: 300, size: 'max' })

test('Timers gives what is due, the earliest first', () => {
  const property = fc.property(steps('set', 'set', 'set', 'clear', 'take'), (steps) => {
    const timers = new Timers()
    const pool = Array.from({ length: 41 }, () => new Timer(() => {}))
    const model = new Map()
    for (const [name, index, time] of steps) {
      if (name === 'set') model.set(timers.set(pool[index], time), time)
      else if (name === 'clear') {
        timers.clear(pool[index])
        model.delete(pool[index])
      } else {
        const earliest = Math.min(...model.values())
        const taken = timers.takeDue(time)
        expect(taken && (model.get(taken) ?? 'cleared')).toBe(earliest <= time ? earliest : undefined)
        model.delete(taken)
      }
    }
  })
  fc.assert(property, SEEDED)
})

test('Window keeps what a list keeps, in the order it was first sent', () => {
  const restored = fc.uniqueArray(fc.integer({ min: 65_400, max: 65_535 }), { maxLength: 9 })
  const property = fc.property(restored, steps('add', 'add', 'remove', 'unsend', 'resend'), (restored, steps) => {
    const window = new Inflight(new MemoryBudget().sessions)
    const slots = new Map(restored.map((id) => [id, -id]))
    let sent = []
    for (const id of restored) window.restore(id, 4, -id)
    for (const [name, index, slot] of steps) {
      const id = name === 'add' ? window.add(4, slot) : [...slots.keys()][index % slots.size]
      if (id === undefined) continue
      sent = sent.filter((other) => other !== id)
      if (name === 'add') {
        expect(id >= 1 && id <= 0xffff && !slots.has(id)).toBe(true)
        slots.set(id, slot)
      } else if (name === 'remove') {
        window.remove(id)
        slots.delete(id)
      } else window.markUnsent(id)
      if (name === 'add' || name === 'resend') {
        window.markSent(id, 0, 0, 0)
        sent.push(id)
      }
      expect(window.awaits(id)).toBe(slots.has(id) ? 4 : 0)
    }
    sent = [...slots.keys()].filter((id) => sent.includes(id))
    expect(window.list(5)).toMatchObject(sent.map((packetId) => ({ packetId, slot: slots.get(packetId), age: 5 })))
    for (const [id, slot] of slots) expect([window.slot(id), window.awaits(id ^ 0x4000)]).toEqual([slot, 0])
  })
  fc.assert(property, SEEDED)
})

test.each([10, 65_534])('packet ids wrap around %i that are still in use [MQTT-2.2.1-4]', (count) => {
  const window = new Inflight(new MemoryBudget().sessions)
  const held = new Set(Array.from({ length: count }, () => window.add(4, 0)))
  const given = new Set()
  for (let round = 0; round < (count === 10 ? 140_000 : 3); round++) {
    const id = window.add(4, 0)
    given.add(id)
    window.remove(id)
  }
  expect(held.size).toBe(count)
  expect([...given].filter((id) => held.has(id) || id < 1 || id > 0xffff)).toEqual([])
})

test('Unreleased keeps what a set keeps, also of ids that want the same place', () => {
  const property = fc.property(steps('add', 'add', 'delete'), (steps) => {
    const [unreleased, model] = [new AwaitingPubrel(undefined, 0, new MemoryBudget().sessions), new Set()]
    for (const [name, number] of steps) {
      const id = 1 + 16 * number
      expect(unreleased.has(id)).toBe(model.has(id))
      if (name === 'delete') expect(unreleased.delete(id)).toBe(model.delete(id))
      else if (model.size < model.add(id).size) unreleased.add(id)
    }
    expect([unreleased.size, new Set(unreleased.ids)]).toEqual([model.size, model])
  })
  fc.assert(property, SEEDED)
})

test('TopicIndex finds each topic that it holds, and no other, past its capacity too', () => {
  const index = new TopicIndex()
  const topics = Array.from({ length: 2 * CAPACITY }, (_, n) => Topic.of(`${'x'.repeat(n % 130)}${n.toString(36)}`))
  const owners = []
  for (const topic of topics) {
    const [cell = owners.length] = index.evictionCandidates(topic.hash)
    index.put(topic, cell)
    owners[cell] = topic
  }
  const cells = new Map(owners.map((topic, cell) => [topic, index.holds(topic) ? cell : -1]))
  expect(owners.length).toBeLessThanOrEqual(CAPACITY)
  expect(topics.filter((topic) => index.find(topic) !== (cells.get(topic) ?? -1))).toEqual([])
})

test('TopicIndex tells apart topics with the same hash, by any one byte', () => {
  const name = 'plant/line/sensor/1'
  const index = new TopicIndex()
  const known = Topic.of(name)
  index.put(known, 0)
  const others = [...name].flatMap((_, at) => [`${name.slice(0, at)}?${name.slice(at + 1)}`, name.slice(0, at || 1)])
  const found = [name, ...others].map((each) => index.find(Object.assign(Topic.of(each), { hash: known.hash })))
  expect(found).toEqual([0, ...others.map(() => -1)])
})
