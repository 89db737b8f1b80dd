import fc from 'fast-check'
import { expect, test } from 'vitest'
import { MemoryBudget } from '../../../src/broker/runtime/memory-budget.js'
import { Inflight } from '../../../src/broker/session/inflight.js'
import { SEEDED, steps } from '../operations.js'

test('Inflight matches a list model, in the order of first sending', () => {
  const restored = fc.uniqueArray(fc.integer({ min: 65_400, max: 65_535 }), { maxLength: 9 })
  const property = fc.property(restored, steps('add', 'add', 'remove', 'unsend', 'resend'), (restored, steps) => {
    const inflight = new Inflight(new MemoryBudget().sessions)
    const slots = new Map(restored.map((id) => [id, -id]))
    let sent = []
    for (const id of restored) inflight.restore(id, 4, -id)
    for (const [name, index, slot] of steps) {
      const id = name === 'add' ? inflight.add(4, slot) : [...slots.keys()][index % slots.size]
      if (id === undefined) continue
      sent = sent.filter((other) => other !== id)
      if (name === 'add') {
        expect(id >= 1 && id <= 0xffff && !slots.has(id)).toBe(true)
        slots.set(id, slot)
      } else if (name === 'remove') {
        inflight.remove(id)
        slots.delete(id)
      } else inflight.markUnsent(id)
      if (name === 'add' || name === 'resend') {
        inflight.markSent(id, 0, 0, 0)
        sent.push(id)
      }
      expect(inflight.awaits(id)).toBe(slots.has(id) ? 4 : 0)
    }
    sent = [...slots.keys()].filter((id) => sent.includes(id))
    expect(inflight.list(5)).toMatchObject(sent.map((packetId) => ({ packetId, slot: slots.get(packetId), age: 5 })))
    for (const [id, slot] of slots) expect([inflight.slot(id), inflight.awaits(id ^ 0x4000)]).toEqual([slot, 0])
  })
  fc.assert(property, SEEDED)
})

test.each([10, 65_534])('packet ids wrap around, and skip %i that are still in use [MQTT-2.2.1-4]', (count) => {
  const inflight = new Inflight(new MemoryBudget().sessions)
  const held = new Set(Array.from({ length: count }, () => inflight.add(4, 0)))
  const given = new Set()
  for (let round = 0; round < (count === 10 ? 140_000 : 3); round++) {
    const id = inflight.add(4, 0)
    given.add(id)
    inflight.remove(id)
  }
  expect(held.size).toBe(count)
  expect([...given].filter((id) => held.has(id) || id < 1 || id > 0xffff)).toEqual([])
})
