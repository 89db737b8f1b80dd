import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { within } from '../../pacing/within.js'

/** The cluster's only source of time and randomness, so that a simulation can replay a run exactly. */
export interface ClusterClock {
  /** Milliseconds that never jump. */
  monotonic(): number
  /** Milliseconds since 1970. */
  wall(): number
  /** Rejects once the signal is aborted. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>
  /** Returns a function that stops the timer. */
  every(ms: number, task: () => void): () => void
  /** The work's result, or undefined after `ms`. The work is not cancelled. */
  within<Result>(ms: number, work: Promise<Result>): Promise<Result | undefined>
  uuid(): string
}

export const SYSTEM_CLOCK: ClusterClock = {
  monotonic: () => performance.now(),
  wall: () => Date.now(),
  sleep: (ms, signal) => sleep(ms, undefined, { signal }),
  every(ms, task) {
    const timer = setInterval(task, ms)
    return () => clearInterval(timer)
  },
  within,
  uuid: randomUUID,
}
