import type { Broker } from '../broker/broker.js'
import type { Contributor } from '../broker/journal.js'
import { Message } from '../broker/message.js'
import { readRecord } from '../broker/record.js'
import type { Retained } from '../broker/retained.js'
import type { Write } from '../broker/store.js'
import { inParallel } from '../pacing/in-parallel.js'
import { type Bus, tokenOf } from './bus.js'
import type { StreamMessage } from './nats.js'
import { coalesced } from './pacing.js'
import { scan } from './scan.js'

// The cluster's retained messages are one stream with a subject for each topic, which every node follows.
// A message's first byte says what the rest is.
const DELETED = 0
const WHOLE = 1
/** The id and number of the parts, which were written first. */
const IN_PARTS = 2
const PART = 3

const WIDTH = 256
const REMOVED_AT_ONCE = 16
/** A deletion stays in the stream for this long, for every node to see it. */
const DELETION_MS = 60_000

interface Change {
  entry: Retained | undefined
  /** Once it is in the stream. */
  seq?: number
  /** What the reader found for the topic before that. */
  passed?: () => void
}

/** What the stream keeps under a record's topic. A large one's parts are written now. */
export async function packRetained(bus: Bus, record: Buffer, signal: AbortSignal): Promise<Buffer> {
  if (record.length <= bus.partBytes) return Buffer.concat([Buffer.of(WHOLE), record])
  const id = bus.clock.uuid()
  let count = 0
  for (let at = 0; at < record.length; at += bus.partBytes) {
    const part = Buffer.concat([Buffer.of(PART), record.subarray(at, at + bus.partBytes)])
    await bus.append('retained', `parts.${id}.${count++}`, part, signal)
  }
  return Buffer.concat([Buffer.of(IN_PARTS), Buffer.from(JSON.stringify({ id, count }))])
}

/** Takes one broker's changes of retained messages to the stream, with its commits. */
export class RetainedWriter implements Contributor {
  lastSeq = 0
  /** The last change of each topic, until the stream is known to have come back round to it. */
  readonly own = new Map<string, Change>()
  private unsent = new Map<string, Change>()
  private writing = 0

  /** `followed`: a RetainedReader keeps this broker up to date. */
  constructor(broker: Broker, followed: boolean) {
    broker.journal.contributors.push(this)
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

  /** `allowed` resolves when this node is sure to be a member still: nothing else shuts an old writer out. */
  async write(bus: Bus, signal: AbortSignal, allowed: () => Promise<void>): Promise<void> {
    const changes = this.unsent
    if (changes.size === 0) return
    this.unsent = new Map()
    this.writing++
    try {
      await inParallel(changes, WIDTH, async ([topic, change]) => {
        const data = change.entry
          ? await packRetained(bus, change.entry.encode(), signal)
          : Buffer.concat([Buffer.of(DELETED), Buffer.from(topic)])
        change.seq = await bus.append('retained', tokenOf(topic), data, signal, allowed)
        this.lastSeq = Math.max(this.lastSeq, change.seq)
        change.passed?.()
      })
      bus.announceChange('retained')
    } finally {
      this.writing--
    }
  }
}

/** Keeps a broker's retained messages the same as the stream's, whose order decides between two nodes' writes. */
export class RetainedReader {
  /** Resolves once the broker holds what the stream did at the start, and nothing else. */
  readonly loaded: Promise<void>
  private readonly message = new Message()
  private fresh = true
  private position = 0
  /** It may be past `position`, if the last message has left the stream. */
  private reached = 0
  private readonly catchUp = coalesced(async () => {
    const { bus, signal } = this
    if (this.fresh)
      for await (const message of bus.nats.bulkRead(bus.streamName('retained'), signal)) this.read(message)
    this.fresh = false
    for await (const message of scan(bus, 'retained', '>', this.position + 1, signal)) this.read(message)
  })
  private readonly parts = new Map<string, Buffer[]>()
  private readonly partsOfTopic = new Map<string, string>()
  /** Deletions and messages with an expiry, and when each can leave the stream, on the wall clock. */
  private readonly perishable = new Map<string, { seq: number; at: number }>()

  constructor(
    private readonly bus: Bus,
    private readonly broker: Broker,
    private readonly writer: RetainedWriter,
    private readonly signal: AbortSignal,
  ) {
    const { lastId } = broker.router
    bus.onChange('retained', signal, () => this.poll())
    this.loaded = this.catchUp().then(() => {
      for (const entry of [...broker.retained.trie.values()].filter(({ id, key }) => id <= lastId && key !== 0)) {
        const topic = entry.toMessage().topic.toString()
        if (!writer.own.has(topic)) broker.retained.remove(topic)
      }
    })
  }

  poll(): void {
    this.catchUp().catch(() => {})
  }

  /** Resolves once the broker has what was written up to that sequence number, or the reader has stopped. */
  async reach(seq: number): Promise<void> {
    if (seq <= Math.max(this.position, this.reached)) return
    await this.catchUp().catch(() => {})
    this.reached = Math.max(this.reached, seq)
  }

  /** `removes`: this is the one node that takes them out of the stream. */
  async tidy(removes: boolean): Promise<void> {
    const now = this.bus.clock.wall()
    const due = [...this.perishable].filter(([, { at }]) => at <= now)
    for (const [topic] of due) {
      this.perishable.delete(topic)
      this.purgeParts(topic)
    }
    if (removes) await inParallel(due, REMOVED_AT_ONCE, ([, { seq }]) => this.bus.remove('retained', seq))
  }

  private purgeParts(topic: string): void {
    const id = this.partsOfTopic.get(topic)
    this.partsOfTopic.delete(topic)
    if (id !== undefined) this.bus.purge('retained', `parts.${id}.*`, this.signal).catch(() => {})
  }

  private read({ data, subject, seq }: StreamMessage): void {
    const body = data.subarray(1)
    if (data[0] === PART) {
      const [id, index] = subject.split('.').slice(-2)
      this.parts.set(id, Object.assign(this.parts.get(id) ?? [], { [index]: body }))
    } else if (data[0] === IN_PARTS) {
      const { id, count } = JSON.parse(body.toString())
      const parts = this.parts.get(id)?.filter(Boolean)
      this.parts.delete(id)
      // Parts go once a later message has replaced theirs, and that one is still to come.
      if (parts?.length === count) this.found(seq, Buffer.concat(parts as Buffer[]), id)
    } else this.found(seq, data[0] === DELETED ? body.toString() : body)
    this.position = seq
  }

  /** `content` is a record, or the topic of a deletion. */
  private found(seq: number, content: Buffer | string, partsId?: string): void {
    const message = typeof content === 'string' ? undefined : readRecord(content, 0, this.message)
    const topic = String(message?.topic ?? content)
    this.purgeParts(topic)
    if (partsId !== undefined) this.partsOfTopic.set(topic, partsId)
    const at = Math.max(message?.expiresAt ?? 0, this.bus.clock.wall()) + DELETION_MS
    if (Number.isFinite(at)) this.perishable.set(topic, { seq, at })
    else this.perishable.delete(topic)
    this.apply(topic, seq, content)
  }

  private apply(topic: string, seq: number, content: Buffer | string): void {
    const { broker, writer } = this
    const own = writer.own.get(topic)
    if (own !== undefined) {
      if (own.seq === undefined) own.passed = () => this.apply(topic, seq, content)
      if (own.seq === undefined || seq < own.seq) return
      writer.own.delete(topic)
      if (seq === own.seq) return
    }
    broker.turn.begin()
    if (typeof content === 'string') broker.retained.remove(topic)
    else broker.retained.put(Object.assign(readRecord(content, 0, this.message), { id: ++broker.router.lastId }))
  }
}
