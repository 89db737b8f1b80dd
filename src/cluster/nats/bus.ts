import { createHash } from 'node:crypto'
import type { ClusterConfig } from '../../config/config.js'
import { messageOf } from '../../text/user-error.js'
import type { ClusterClock } from '../platform/clock.js'
import { withAdvisoryLock } from './advisory-lock.js'
import {
  Misconfigured,
  type Nats,
  type NatsHealth,
  type StreamInfo,
  type StreamMessage,
  WrongSequence,
} from './nats.js'
import { type StreamLayout, setUpStream } from './streams.js'

/** Each is a JetStream stream. All but `stores` keep only the last message of each subject. */
const STREAMS = ['members', 'claims', 'retained', 'stores', 'registry'] as const
export type StreamKind = (typeof STREAMS)[number]

const RETRY_MS = 100
/** After this many stale reads, the stream is assumed to have lost its last writes. */
const MAX_STALE_READS = 50
const MAX_PART_BYTES = 512 * 1024
/** Room in a NATS message for headers, ours included. */
const HEADER_BYTES = 512

/** Client ids and topics may contain any character, so a subject holds only their hash. */
export const tokenOf = (text: string): string => createHash('sha256').update(text).digest('base64url').slice(0, 27)

/** Names the cluster's subjects and streams, and retries each request until its outcome is certain. */
export class Bus {
  /** Why the last request failed. Cleared when a request succeeds. */
  trouble: string | undefined = undefined
  /** What an operator must do about `trouble`, if it is not transient. */
  remedy: string | undefined = undefined
  /** How many requests have failed. */
  failures = 0
  /** The highest sequence number of this node's conditional writes to each stream, since it last began to join. */
  written: Partial<Record<StreamKind, number>> = {}
  private readonly name: string

  constructor(
    private readonly config: ClusterConfig,
    readonly nats: Nats,
    readonly clock: ClusterClock,
  ) {
    this.name = config.name.replace(/[^A-Za-z0-9-]/g, (character) => `_${character.charCodeAt(0).toString(16)}`)
  }

  /** The largest payload that hubctl puts in one NATS message. */
  get partBytes(): number {
    return Math.min(MAX_PART_BYTES, this.nats.maxPayload - HEADER_BYTES)
  }

  subject(...tokens: (string | number)[]): string {
    return ['hubctl', this.name, ...tokens].join('.')
  }

  streamName(stream: StreamKind): string {
    return `hubctl-${this.name}-${stream}`
  }

  /** Asks every node to read the stream again now. If the notice is lost, they read it at their next heartbeat. */
  announceChange(stream: StreamKind): void {
    this.nats.publish(this.subject('changed', stream))
  }

  onChange(stream: StreamKind, signal: AbortSignal, callback: () => void): void {
    signal.addEventListener('abort', this.nats.subscribe(this.subject('changed', stream), callback))
  }

  /** Creates the missing streams. `last` is the layout that this node saw last time. */
  async createStreams(signal: AbortSignal, last?: StreamLayout): Promise<StreamLayout> {
    const layouts: StreamLayout[] = []
    const lock = (work: () => Promise<StreamInfo>): Promise<StreamInfo> =>
      withAdvisoryLock(this, this.subject('remaking'), signal, work)
    const remakeLock = last?.standalone ? lock : undefined
    for (const stream of STREAMS) {
      const settings = {
        name: this.streamName(stream),
        subjects: this.subject(stream, '>'),
        lastOnly: stream !== 'stores',
      }
      layouts.push(await this.retry(signal, () => setUpStream(this.nats, settings, this.config.replicas, remakeLock)))
    }
    return {
      replicas: Math.max(...layouts.map(({ replicas }) => replicas)),
      standalone: layouts.some(({ standalone }) => standalone),
    }
  }

  /** Not retried. */
  health(): Promise<NatsHealth> {
    return this.nats.health(STREAMS.map((stream) => this.streamName(stream)))
  }

  /** Retries until an attempt succeeds. Rejects only once the signal is aborted. */
  async retry<Result>(signal: AbortSignal, attempt: () => Promise<Result>): Promise<Result> {
    for (;;) {
      signal.throwIfAborted()
      try {
        const result = await attempt()
        this.trouble = this.remedy = undefined
        return result
      } catch (error) {
        this.failures++
        this.trouble = messageOf(error)
        this.remedy = error instanceof Misconfigured ? error.remedy : undefined
        await this.clock.sleep(RETRY_MS, signal)
      }
    }
  }

  /** Returns the message's sequence number. A retry may store the message twice. Each attempt waits for `allowed`. */
  append(
    stream: StreamKind,
    key: string,
    data: Buffer,
    signal: AbortSignal,
    allowed?: () => Promise<void>,
  ): Promise<number> {
    return this.retry(signal, async () => {
      await allowed?.()
      return this.nats.append(this.subject(stream, key), data)
    })
  }

  /**
   * Compare-and-set: appends only if the key's last message has the sequence number `expected` (0: it has none).
   * Returns the new number, or undefined if the key has changed. If a reply is lost, the write id shows which it was.
   */
  async appendIf(
    stream: StreamKind,
    key: string,
    data: Buffer,
    expected: number,
    signal: AbortSignal,
  ): Promise<number | undefined> {
    const writeId = this.clock.uuid()
    let staleReads = 0
    let uncertain = false
    const seq = await this.retry(signal, async () => {
      // Wait until the leader answers and has had time to store the last attempt. Repeats would queue up at a stalled
      // leader, and for each one that it refuses, a NATS 2.9 replica that crashes applies some write twice.
      if (uncertain) {
        const last = await this.nats.last(this.streamName(stream), this.subject(stream, key))
        if (last?.writeId === writeId) return last.seq
        await this.clock.sleep(RETRY_MS, signal)
      }
      try {
        return await this.nats.append(this.subject(stream, key), data, { expected, writeId })
      } catch (error) {
        uncertain = !(error instanceof WrongSequence)
        if (uncertain) throw error
        const last = await this.last(stream, key, signal)
        // A new leader may refuse before it has caught up with its own log.
        if ((last?.seq ?? 0) === expected) throw error
        if (last !== null && last.seq < expected && ++staleReads < MAX_STALE_READS) throw error
        return last?.writeId === writeId ? last.seq : undefined
      }
    })
    if (seq !== undefined) this.written[stream] = Math.max(seq, this.written[stream] ?? 0)
    return seq
  }

  last(stream: StreamKind, key: string, signal: AbortSignal): Promise<StreamMessage | null> {
    return this.retry(signal, () => this.nats.last(this.streamName(stream), this.subject(stream, key)))
  }

  /** Whether the key's last message passes the test. It is read repeatedly before it fails, as reads may be stale. */
  async confirmLast(
    stream: StreamKind,
    key: string,
    signal: AbortSignal,
    passes: (last: StreamMessage | null) => boolean,
  ): Promise<boolean> {
    for (let reads = 0; reads < MAX_STALE_READS; reads++) {
      if (passes(await this.last(stream, key, signal))) return true
      await this.clock.sleep(RETRY_MS, signal)
    }
    return false
  }

  /** The first message at or after `seq`. */
  next(stream: StreamKind, key: string, seq: number, signal: AbortSignal): Promise<StreamMessage | null> {
    return this.retry(signal, () => this.nats.next(this.streamName(stream), this.subject(stream, key), seq))
  }

  /** Best effort, with no retry: the message may be gone already, and does no harm if it stays. */
  async remove(stream: StreamKind, seq: number): Promise<void> {
    await this.nats.remove(this.streamName(stream), seq).catch(() => {})
  }
}
