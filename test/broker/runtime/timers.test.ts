import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Timer, Timers } from '../../../src/broker/runtime/timers.js'
import { SEEDED, steps } from '../operations.js'

test('due timers come out earliest first', () => {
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
