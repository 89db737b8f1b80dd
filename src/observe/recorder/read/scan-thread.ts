import { on } from 'node:events'
import { createRequire } from 'node:module'
import { setImmediate } from 'node:timers/promises'
import { MessageChannel, type MessagePort, Worker } from 'node:worker_threads'
import { UserError } from '../../../text/user-error.js'
import type { PastQuery, TimeRange } from '../../source/event-source.js'
import type { Snapshot } from './recording.js'

/** An idle thread ends after this long, which returns its memory. */
const IDLE_MS = 5000
/** How many batches the thread may be ahead. */
const BATCHES_AHEAD = 4

export type Question = { past: PastQuery } | { summary: TimeRange & { client?: string } }

export interface ScanRequest {
  snapshot: Snapshot
  question: Question
  port: MessagePort
}

/** With neither field, the answer is complete. */
export interface ScanReply {
  lines?: string
  failure?: string
}

/** Searches a recording on another thread, which exists only while there are questions. */
export class ScanThread {
  private worker: Worker | undefined
  private questions = 0
  private idle: NodeJS.Timeout | undefined

  async *ask<Line>(taken: Promise<Snapshot>, question: Question, signal?: AbortSignal): AsyncGenerator<Line[]> {
    const snapshot = await taken
    const { port1: port, port2 } = new MessageChannel()
    clearTimeout(this.idle)
    this.questions++
    try {
      this.worker ??= this.start()
      this.worker.postMessage({ snapshot, question, port: port2 } satisfies ScanRequest, [port2])
      for (let asked = 0; asked < BATCHES_AHEAD; asked++) port.postMessage(0)
      for await (const [reply] of on(port, 'message', { signal, close: ['close'] })) {
        const { lines, failure } = reply as ScanReply
        if (failure !== undefined) throw new UserError(`The recording cannot be read: ${failure}`)
        if (lines === undefined) return
        port.postMessage(0)
        yield JSON.parse(lines)
        // Clients are served between batches.
        await setImmediate()
      }
      throw new UserError('The search of the recording ended early')
    } finally {
      port.close()
      if (--this.questions === 0) this.idle = setTimeout(() => void this.stop(), IDLE_MS).unref()
    }
  }

  async stop(): Promise<void> {
    const { worker } = this
    clearTimeout(this.idle)
    this.worker = undefined
    await worker?.terminate()
  }

  private start(): Worker {
    // Resolved through package.json, because a worker needs the built file even when this module runs from source.
    const script = createRequire(import.meta.url).resolve('#scan-worker')
    const worker = new Worker(script, { execArgv: [], resourceLimits: { maxYoungGenerationSizeMb: 8 } })
    worker.unref()
    // Its ports close, and so each question learns of it.
    return worker.once('error', () => {
      if (this.worker === worker) this.worker = undefined
    })
  }
}
