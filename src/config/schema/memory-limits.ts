import { totalmem } from 'node:os'
import { getHeapStatistics } from 'node:v8'

const MIB = 1024 * 1024
/** The heap that a broker needs before it holds anything for clients: its code, and room to answer questions. */
const BASE_HEAP = 64 * MIB
const STARTUP_HEAP = 32 * MIB
/** Above this share of the heap, V8 spends its time collecting garbage, and soon aborts. */
const MAX_HEAP_SHARE = 0.9
const MIN_LIMIT = 8 * MIB
/** V8's heap limit includes the young generation, which cannot hold long-lived state. */
const OLD_GENERATION_SHARE = 0.84

/** What the process may use, in bytes. */
export interface Machine {
  /** Node aborts when live objects outgrow this. */
  heap: number
  /** The machine's memory, or the container's limit if that is lower. */
  memory: number
}

export function thisMachine(): Machine {
  const options = [process.env.NODE_OPTIONS, ...process.execArgv].join(' ')
  const megabytes = Number([...options.matchAll(/--max[-_]old[-_]space[-_]size=(\d+)/g)].at(-1)?.[1])
  return {
    heap: megabytes * MIB || getHeapStatistics().heap_size_limit * OLD_GENERATION_SHARE,
    memory: Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY),
  }
}

/** The smallest heap in which the broker can load that much state at start. */
export const heapToLoad = (state: number): number => (state + STARTUP_HEAP) / MAX_HEAP_SHARE

export interface MemoryLimits {
  loadable: number
  state: number
  retained: number
  memory: number
  queue: number
}

/** Fills in the limits that the config leaves out, so that all of them together fit the machine. */
export function memoryLimits(given: Partial<MemoryLimits>, machine: Machine): MemoryLimits {
  const whole = (bytes: number): number => Math.max(MIN_LIMIT, Math.floor(bytes / MIB) * MIB)
  // The other half of the machine is for the system, Node itself, garbage and the store's caches.
  const usable = Math.min(machine.heap, machine.memory / 2)
  const room = (bytes: number): number => (bytes - BASE_HEAP) * (2 / 3)
  // More than the heap can hold would end in an abort, whatever the config says.
  const state = Math.min(given.state ?? whole(Math.min(usable / 2, room(usable))), whole(room(machine.heap)))
  const memory = whole(Math.min(512 * MIB, usable * (3 / 16)))
  return {
    state,
    loadable: Math.max(machine.heap * MAX_HEAP_SHARE - STARTUP_HEAP, state),
    retained: given.retained ?? Math.min(1024 * MIB, Math.floor(state / 2)),
    memory: given.memory ?? memory,
    queue: given.queue ?? Math.min(64 * MIB, memory / 2),
  }
}
