import type { Write } from '../../broker/ports/store.js'
import type { Bus } from '../nats/bus.js'
import type { StreamMessage } from '../nats/nats.js'
import { removeAll, scan } from '../nats/scan.js'
import { decodeEntry, decodeWrites, encodeEntry, encodeWrites, type LogState, NO_BASE } from './log-format.js'

/** Reading a message back takes as long as reading this many bytes. */
const MESSAGE_COST = 4096
/** A takeover adds this much to the commit count, to pass a commit that the old writer may have had in progress. */
const TAKEOVER_COMMITS = 2

/** Another node has taken the store over, or NATS has lost the end of its log. */
export class Fenced extends Error {
  constructor() {
    super('another node has taken this node’s place')
  }
}

export class IncompleteLog extends Error {
  constructor() {
    super('NATS has lost a part of its log')
  }
}

/**
 * One node's commits, in JetStream. Each message names the previous one. So once another node has appended, the old
 * writer's appends fail, and a reader notices any missing message.
 */
export class StoreLog implements LogState {
  /** What a takeover would have to read, in bytes. */
  size = 0
  lastSeq = 0
  base = 0
  commits = 0

  constructor(
    readonly bus: Bus,
    private readonly storeId: string,
    private readonly signal: AbortSignal,
  ) {}

  /** A commit is valid only once its last part is stored. `change` takes effect at the same moment. */
  async append(writes: Write[], change: Partial<LogState> = {}): Promise<void> {
    const bytes = encodeWrites(writes)
    const { partBytes } = this.bus
    const after = { base: this.base, commits: this.commits, ...change }
    for (let at = 0; at === 0 || at < bytes.length; at += partBytes) {
      const last = at + partBytes >= bytes.length
      const part = encodeEntry(at === 0, last, this.lastSeq, last ? after : this, bytes.subarray(at, at + partBytes))
      const seq = await this.bus.appendIf('stores', this.storeId, part, this.lastSeq, this.signal)
      if (seq === undefined) throw new Fenced()
      this.lastSeq = seq
      this.size += part.length + MESSAGE_COST
    }
    Object.assign(this, after)
  }

  /** Appends an empty commit, after which the previous writer's appends fail. */
  async fence(): Promise<void> {
    for (;;) {
      const last = await this.bus.last('stores', this.storeId, this.signal)
      Object.assign(this, await this.stateAfter(last))
      this.lastSeq = last?.seq ?? 0
      try {
        return await this.append([])
      } catch (error) {
        if (!(error instanceof Fenced)) throw error
      }
    }
  }

  /** After `fence`: applies all that was committed. Throws IncompleteLog, perhaps after applying some of it. */
  async replay(apply: (writes: Write[]) => Promise<void>): Promise<void> {
    let parts: Buffer[] = []
    let whole = false
    let latest: StreamMessage | undefined
    for (let seq = this.base; seq < this.lastSeq; ) {
      for await (const message of scan(this.bus, 'stores', this.storeId, seq + 1, this.signal)) {
        const { first, last, body, previous, state } = decodeEntry(message)
        if (latest === undefined) whole = previous === seq
        else if (previous !== undefined && previous > seq) throw new IncompleteLog()
        seq = message.seq
        // NATS before 2.9.21 can have stored a retried message twice. The next one then names either copy.
        if (latest !== undefined && latest.expected === message.expected && latest.data.equals(message.data)) continue
        if (previous !== undefined && previous < (latest?.seq ?? 0)) throw new IncompleteLog()
        latest = message
        // Format 1 has no base. It dropped a log's start only after a rewrite, which ends with an empty commit.
        whole ||= state === undefined && body.length === 0 && previous !== undefined
        parts = first ? [] : parts
        parts.push(body)
        this.size += message.data.length + MESSAGE_COST
        if (last) await apply(decodeWrites(Buffer.concat(parts)))
      }
    }
    if (!whole) throw new IncompleteLog()
  }

  /** After `fence`: raises the commit count above any that an earlier writer can have reached from `commits`. */
  succeed(commits: number, base = this.base): Promise<void> {
    return this.append([], { commits: commits + TAKEOVER_COMMITS, base })
  }

  /** Whether NATS still has the first message that a takeover would need. */
  async hasStart(): Promise<boolean> {
    const first = await this.bus.next('stores', this.storeId, this.base + 1, this.signal)
    return first !== null && decodeEntry(first).previous === this.base
  }

  /** Removes the messages up to the base. `bytes` is their size. */
  async trim(bytes: number): Promise<void> {
    this.size -= bytes
    await removeAll(this.bus, 'stores', this.storeId, this.signal, this.base)
  }

  erase(): Promise<void> {
    return removeAll(this.bus, 'stores', this.storeId, this.signal)
  }

  private async stateAfter(last: StreamMessage | null): Promise<LogState> {
    if (last === null) return { base: NO_BASE, commits: 0 }
    let { state, previous } = decodeEntry(last)
    // A format 1 node has written its fence here, perhaps before it found that it cannot read the log.
    if (previous === undefined) {
      for await (const message of scan(this.bus, 'stores', this.storeId, 1, this.signal))
        state = decodeEntry(message).state ?? state
    }
    return state ?? { base: 0, commits: 0 }
  }
}
