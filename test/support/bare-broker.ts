import { expect, onTestFinished } from 'vitest'
import { createAccess } from '../../src/auth/rules.js'
import { Broker, restore } from '../../src/broker/index.js'
import { configFrom } from '../../src/config/load.js'
import { MemoryStore } from './memory-store.js'
import { openInMemory } from './memory-wire.js'

const START = Date.UTC(2026, 0)

/** Time moves only on `advance`, and when the broker sets a timeout, which then fires without any real wait. */
class FakeClock {
  private elapsed = 0
  readonly defer = setImmediate

  monotonic() {
    return this.elapsed
  }

  wall() {
    return START + this.elapsed
  }

  advance(ms) {
    this.elapsed += ms
  }

  after(task, ms) {
    const due = this.elapsed + ms
    setImmediate(() => {
      this.elapsed = Math.max(this.elapsed, due)
      task()
    })
  }
}

/**
 * The core alone, with no socket, file or real time. `input` has a config file's keys. As with `startHub`, clients
 * connect with `connect(port)`, `skip(ms)` moves the clock on and ticks, and `restart()` starts another on the same store.
 */
export async function startBareBroker(input = {}, { store = new MemoryStore(), clock = new FakeClock() } = {}) {
  const config = configFrom(input)
  const broker = new Broker(config, createAccess(config), store, clock)
  const bugs = []
  broker.events.bug.on((error) => bugs.push(error))
  onTestFinished(async () => {
    await broker.stop()
    expect(bugs).toEqual([])
  })
  await restore(broker)
  return {
    broker,
    clock,
    port: { open: (version) => openInMemory(broker, version) },
    async skip(ms) {
      await broker.turn.run(() => {})
      clock.advance(ms)
      broker.tick()
      await broker.turn.run(() => {})
    },
    reload(changed) {
      const next = configFrom(changed)
      return broker.reconfigure(next, createAccess(next))
    },
    async restart(changed = input, downFor = 0) {
      await broker.stop()
      clock.advance(downFor)
      return startBareBroker(changed, { store, clock })
    },
  }
}
