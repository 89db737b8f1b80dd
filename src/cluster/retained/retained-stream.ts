import type { Broker, Contributor, RetainedMessage } from '../../broker/index.js'
import { Message } from '../../broker/model/message.js'
import { readRecord } from '../../broker/model/record.js'
import type { Write } from '../../broker/ports/store.js'
import { inParallel } from '../../pacing/in-parallel.js'
import { type Bus, tokenOf } from '../nats/bus.js'
import { removeAll } from '../nats/scan.js'
import { coalesced } from '../pacing.js'
import { readGeneration } from '../repair/generation.js'
import { RetainedMark } from '../repair/retained-mark.js'
import type { NodeState } from '../replication/node-state.js'
import { KEPT_DELETIONS, packDeletion, packRetained, RetainedCursor, type StreamEntry } from './retained-format.js'

const WRITES_AT_ONCE = 256
const REMOVED_AT_ONCE = 16
/** A deletion stays in the stream for at least this long, for every node to see it. */
const DELETION_MS = 60_000
/** The reader waits for the node's copy to be flushed whenever this much is pending. */
const PENDING_BYTES = 8 * 1024 * 1024

interface RetainedChange {
  entry: RetainedMessage | undefined
  /** Set once the change is in the stream. */
  seq?: number
  /** Applies an entry for the topic that the reader had to skip while `seq` was unknown. */
  applySkipped?: () => void
}

/** Writes one broker's changes to retained messages to the stream, as part of the broker's commits. */
export class RetainedWriter implements Contributor {
  lastSeq = 0
  /** This broker's last change to each topic, until the reader has reached that change in the stream. */
  readonly own = new Map<string, RetainedChange>()
  private readonly message = new Message()
  private unsent = new Map<string, RetainedChange>()
  private writing = 0
  /** The stream has changes of ours that the node's copy has not flushed. */
  private unsaved = false

  /** `followed`: a RetainedReader keeps this broker up to date. */
  constructor(broker: Broker, followed: boolean) {
    broker.cluster.joinCommits(this)
    broker.events.retainedChanged.on((topic, entry) => {
      const change = { entry }
      this.unsent.set(topic, change)
      if (followed) this.own.set(topic, change)
    })
  }

  get busy(): boolean {
    return this.unsent.size > 0 || this.writing > 0
  }

  /** The journal calls the store only if it has something to write. */
  collect(writes: Write[]): void {
    if (this.unsent.size > 0) writes.push({ table: 'retained', key: 0 })
  }

  forget(): void {
    this.unsent.clear()
    this.own.clear()
    this.lastSeq = 0
  }

  /** `allowed` must wait for a valid lease, because nothing else stops a node that was taken over from writing. */
  async write(bus: Bus, state: NodeState, signal: AbortSignal, allowed: () => Promise<void>): Promise<void> {
    const changes = this.unsent
    if (changes.size === 0 && !this.unsaved) return
    this.unsent = new Map()
    this.writing++
    const mark = new RetainedMark(bus, state, signal)
    let unissued = changes.size
    let marked: Promise<number | undefined> | undefined
    try {
      await inParallel(changes, WRITES_AT_ONCE, async ([topic, change]) => {
        const record = change.entry?.encode()
        const data = await (record ? packRetained(bus, record, signal) : packDeletion(bus, topic, signal))
        const appended = bus.append('retained', tokenOf(topic), data, signal, allowed)
        // Sent right behind the last change, so that it takes no round trip of its own.
        if (--unissued === 0) {
          marked = allowed().then(() => mark.advance())
          marked.catch(() => {})
        }
        change.seq = await appended
        this.lastSeq = Math.max(this.lastSeq, change.seq)
        const time = record ? readRecord(record, 0, this.message).receivedAt : bus.clock.wall()
        state.noteRetained({ topic, record, time }, change.seq)
        change.applySkipped?.()
      })
      if (((await marked) ?? this.lastSeq) < this.lastSeq) await mark.advance()
      bus.announceChange('retained')
      this.unsaved = true
      await state.save()
      this.unsaved = false
    } finally {
      this.writing--
    }
  }
}

/** Keeps a broker's retained messages equal to the stream's. The stream's order decides between two nodes' writes. */
export class RetainedReader {
  /** Resolves once the broker has loaded the stream, and dropped the retained messages that the stream lacks. */
  readonly loaded: Promise<void>
  private readonly message = new Message()
  private readonly cursor: RetainedCursor
  /** The highest `seq` that `reach` has waited for. It is past the cursor if that message has left the stream. */
  private reached = 0
  private readonly catchUp = coalesced(() => this.cursor.read((entry) => this.onEntry(entry)))
  private readonly partsOfTopic = new Map<string, string>()
  /** Deletions and messages with an expiry, and when each can leave the stream, on the wall clock. Oldest first. */
  private readonly expiring = new Map<string, { seq: number; at: number; deleted: boolean }>()

  constructor(
    private readonly bus: Bus,
    private readonly broker: Broker,
    private readonly writer: RetainedWriter,
    private readonly state: NodeState,
    private readonly signal: AbortSignal,
  ) {
    const lastId = broker.ids.last
    // One of these may be written, read back and taken out of `own` while the stream loads.
    const ownAtStart = new Set(writer.own.keys())
    this.cursor = new RetainedCursor(bus, signal)
    state.retained.rewind()
    bus.onChange('retained', signal, () => this.poll())
    this.loaded = this.catchUp().then(() => {
      for (const entry of [...broker.retained.trie.values()].filter(({ id, key }) => id <= lastId && key !== 0)) {
        const topic = entry.toMessage().topic.toString()
        if (!writer.own.has(topic) && !ownAtStart.has(topic)) broker.retained.remove(topic)
      }
    })
  }

  poll(): void {
    this.catchUp().catch(() => {})
  }

  /** Resolves once the broker has all that was written up to `seq`, or the reader has stopped. */
  async reach(seq: number): Promise<void> {
    if (seq <= Math.max(this.cursor.position, this.reached)) return
    await this.catchUp().catch(() => {})
    this.reached = Math.max(this.reached, seq)
  }

  /** Forgets expired messages and surplus deletions. With `removes`, set on one node only, they also leave the stream. */
  async tidy(removes: boolean, keptDeletions = KEPT_DELETIONS): Promise<void> {
    const now = this.bus.clock.wall()
    const old = [...this.expiring].filter(([, { at }]) => at <= now)
    const deletions = old.filter(([, { deleted }]) => deleted)
    const due = [...old.filter(([, { deleted }]) => !deleted), ...deletions.reverse().slice(keptDeletions)]
    for (const [topic] of due) {
      this.expiring.delete(topic)
      this.state.retained.forgetMessage(topic)
      this.removeParts(topic)
    }
    if (removes) await inParallel(due, REMOVED_AT_ONCE, ([topic, { seq, deleted }]) => this.remove(topic, seq, deleted))
  }

  /**
   * Replaces the topic's entry with a deletion, unless it has changed. If it was a deletion already, the new one is
   * removed, so that what NATS may bring back is a deletion too.
   */
  private async remove(topic: string, seq: number, deleted: boolean): Promise<void> {
    const { bus, signal } = this
    const written = await bus.appendIf('retained', tokenOf(topic), await packDeletion(bus, topic, signal), seq, signal)
    if (written !== undefined && deleted) await bus.remove('retained', written)
  }

  private removeParts(topic: string): void {
    const id = this.partsOfTopic.get(topic)
    this.partsOfTopic.delete(topic)
    if (id !== undefined) removeAll(this.bus, 'retained', `parts.${id}.*`, this.signal).catch(() => {})
  }

  private onEntry(entry: StreamEntry): Promise<void> | undefined {
    return this.state.retained.wouldGoBack(entry, entry.seq) ? this.acceptIfCurrent(entry) : this.accept(entry)
  }

  /** The entry may come from a repair that this node has not noticed yet, and which needs the node's later one. */
  private async acceptIfCurrent(entry: StreamEntry): Promise<void> {
    const generation = await readGeneration(this.bus, this.signal)
    if (generation?.id !== this.state.positions.generation) throw new Error('NATS has lost data')
    await this.accept(entry)
  }

  private accept(entry: StreamEntry): Promise<void> | undefined {
    const { topic, seq, partsId, expiresAt } = entry
    const { state } = this
    this.removeParts(topic)
    if (partsId !== undefined) this.partsOfTopic.set(topic, partsId)
    const at = Math.max(expiresAt, this.bus.clock.wall()) + DELETION_MS
    this.expiring.delete(topic)
    if (Number.isFinite(at)) this.expiring.set(topic, { seq, at, deleted: entry.record === undefined })
    this.apply(entry)
    state.noteRetained(entry, seq)
    // A disk failure is reported by the node's commits.
    return state.retained.pendingBytes > PENDING_BYTES ? state.save().catch(() => {}) : undefined
  }

  private apply(entry: StreamEntry): void {
    const { topic, seq, record } = entry
    const { broker, writer } = this
    const own = writer.own.get(topic)
    if (own !== undefined) {
      if (own.seq === undefined) own.applySkipped = () => this.apply(entry)
      if (own.seq === undefined || seq < own.seq) return
      writer.own.delete(topic)
      if (seq === own.seq) return
    }
    if (record === undefined) broker.retained.remove(topic)
    else broker.retained.replicate(readRecord(record, 0, this.message))
  }
}
