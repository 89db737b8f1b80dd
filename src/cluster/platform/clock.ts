import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { within } from '../../pacing/within.js'

/** All time and chance in the cluster come from here, so that a simulation can replay a run exactly. */
export interface ClusterClock {
  /** Milliseconds that never jump. */
  monotonic(): number
  /** Milliseconds since 1970. */
  wall(): number
  /** Rejects once the signal is aborted. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>
  /** Returns the function that stops it. */
  every(ms: number, task: () => void): () => void
  /** The work's result, or nothing once the time is up. The work itself goes on. */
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
