import fc from 'fast-check'
import { expect, test } from 'vitest'
import { MemoryBudget } from '../../../src/broker/runtime/memory-budget.js'
import { AwaitingPubrel } from '../../../src/broker/session/awaiting-pubrel.js'
import { SEEDED, steps } from '../operations.js'

test('AwaitingPubrel matches a set model, including for ids that collide in its table', () => {
  const property = fc.property(steps('add', 'add', 'delete'), (steps) => {
    const [awaiting, model] = [new AwaitingPubrel(undefined, 0, new MemoryBudget().sessions), new Set()]
    for (const [name, number] of steps) {
      const id = 1 + 16 * number
      expect(awaiting.has(id)).toBe(model.has(id))
      if (name === 'delete') expect(awaiting.delete(id)).toBe(model.delete(id))
      else if (model.size < model.add(id).size) awaiting.add(id)
    }
    expect([awaiting.size, new Set(awaiting.ids)]).toEqual([model.size, model])
  })
  fc.assert(property, SEEDED)
})
