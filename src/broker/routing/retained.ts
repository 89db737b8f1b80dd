import type { Config } from '../../config/config.js'
import { NO_BYTES } from '../../mqtt/bytes.js'
import { namesMatching } from '../../topics/names.js'
import { Trie } from '../../topics/trie.js'
import type { Events } from '../events.js'
import type { DropReason } from '../model/drops.js'
import type { Message } from '../model/message.js'
import { readRecord, recordSize, writeRecord } from '../model/record.js'
import type { Journal } from '../persistence/journal.js'
import type { Place } from '../runtime/arena.js'
import type { MemoryBudget } from '../runtime/memory-budget.js'
import type { MessageIds } from '../runtime/message-ids.js'
import { Timer, type Timers } from '../runtime/timers.js'
import type { Turn } from '../runtime/turn.js'
import { RetainedMessage, retainedCost } from './retained-message.js'

/** What a row takes in the store besides its record. */
const ROW_OVERHEAD = 32
const place: Place = { bytes: NO_BYTES, start: 0 }

export interface RetainedContext {
  readonly config: Config
  readonly events: Pick<Events, 'retainedChanged'>
  readonly ids: MessageIds
  readonly journal: Journal
  readonly memory: MemoryBudget
  readonly quota: { refusalToStore(): DropReason | undefined }
  readonly timers: Timers
  readonly turn: Turn
}

/** The last retained message of each topic: in memory, and written through to the store. */
export class RetainedMessages {
  readonly trie = new Trie<RetainedMessage>()
  /** Neither total includes the broker's own `$SYS` messages. */
  storedBytes = 0
  private messageCount = 0
  private lastKey = 0

  constructor(private readonly context: RetainedContext) {}

  get count(): number {
    return this.messageCount
  }

  /** The memory that retained messages take, which `limits.retained` bounds. */
  get bytes(): number {
    return this.context.memory.retained.bytes
  }

  /** Why the message cannot be retained. Deleting, and replacing by one no larger, need no room. */
  refusal(message: Message): DropReason | undefined {
    const { quota, config, journal, memory } = this.context
    if (message.origin.kind === 'system') return undefined
    if (journal.failure !== undefined && message.origin.kind !== 'will') return 'store-failing'
    if (message.payloadSize === 0) return undefined
    const { topic } = message
    const old = this.trie.get(topic)
    const cost = retainedCost(message, recordSize(message))
    const growth = old === undefined ? cost + Trie.largestGrowth(topic.levels, topic.size) : cost - old.cost
    if (growth <= 0) return undefined
    if (this.bytes + growth > config.limits.retained) return 'retained-full'
    if (growth > memory.retained.room) return 'state-full'
    // `drop-oldest` never drops retained messages, so they must fit in the store on their own.
    return (
      (message.origin.kind === 'will' ? undefined : quota.refusalToStore()) ??
      (this.storedBytes + growth > config.storage.max ? 'store-full' : undefined)
    )
  }

  /** An empty payload deletes. [MQTT-3.3.1-5] [MQTT-3.3.1-6] */
  set(message: Message): void {
    if (message.payloadSize === 0) return void this.delete(message.topic.toString())
    const entry = this.put(message)
    const { retainedChanged } = this.context.events
    if (retainedChanged.heard && entry.key !== 0) retainedChanged.emit(message.topic.toString(), entry)
  }

  /** `set`, for a message that is not published to anybody. */
  setUnrouted(message: Message): void {
    this.context.ids.assign(message)
    message.receivedAt = this.context.turn.wall
    this.set(message)
  }

  /** False if there was none. */
  delete(topic: string): boolean {
    this.context.events.retainedChanged.emit(topic, undefined)
    return this.remove(topic)
  }

  /** `set`, for a message from another node. It keeps its time, and gets an id of this node. */
  replicate(message: Message): void {
    this.context.ids.assign(message)
    this.put(message)
  }

  private put(message: Message): RetainedMessage {
    const { arena } = this.context.turn
    const { used } = arena
    const size = recordSize(message)
    const { bytes, start } = arena.allocate(size, place)
    writeRecord(message, bytes, start)
    arena.used = used
    const old = this.trie.get(message.topic)
    const key = old?.key || (message.origin.kind === 'system' ? 0 : ++this.lastKey)
    const entry = this.insert(message, bytes.toString('latin1', start, start + size), key)
    if (key === 0) return entry
    this.context.journal.put('retained', key, entry)
    this.context.journal.pendingBytes += size
    return entry
  }

  /** `delete` with no event, for a change that every node makes by itself, such as expiry. */
  remove(topic: string): boolean {
    const entry = this.trie.get(topic)
    if (entry === undefined) return false
    this.uncount(entry)
    const { bytes } = this.trie
    this.trie.delete(topic)
    this.countTrieChange(entry, bytes)
    if (entry.key !== 0) this.context.journal.remove('retained', entry.key)
    return true
  }

  restore(key: number, row: Buffer, message: Message): void {
    this.lastKey = key
    this.insert(readRecord(row, 0, message), row.toString('latin1'), key)
    this.context.ids.skipPast(message.id)
  }

  /** False if a scan would surely find nothing. */
  mayMatch(filter: string): boolean {
    const plus = filter.indexOf('+')
    const wildcardAt = plus < 0 ? filter.indexOf('#') : plus
    if (wildcardAt === 0) return this.trie.size > 0
    return this.trie.hasPrefix(wildcardAt < 0 ? filter : filter.slice(0, wildcardAt - 1))
  }

  /** Yields undefined for each topic level passed on the way, so that the caller can pace a long search. */
  scan(filter: string): Generator<RetainedMessage | undefined> {
    return namesMatching(this.trie, filter)
  }

  /** Makes `message` a view of the entry, until the next `turn.flushIfDue`. */
  read({ record }: RetainedMessage, message: Message): Message {
    const { bytes, start } = this.context.turn.arena.allocate(record.length, place)
    bytes.write(record, start, 'latin1')
    return readRecord(bytes, start, message)
  }

  private insert(message: Message, record: string, key: number): RetainedMessage {
    const entry = new RetainedMessage(record, message.id, message.qos, key)
    const { bytes } = this.trie
    const old = this.trie.set(message.topic, entry)
    if (old === undefined) this.countTrieChange(entry, bytes)
    else this.uncount(old)
    if (message.expiryAt !== 0) this.expire(entry, message.expiresAt)
    this.tally(entry, 1)
    return entry
  }

  private expire(entry: RetainedMessage, expiresAt: number): void {
    const { timers, turn } = this.context
    const timer = new Timer(() => this.remove(entry.toMessage().topic.toString()))
    entry.timer = timers.set(timer, turn.now + expiresAt - turn.wall)
  }

  private uncount(entry: RetainedMessage): void {
    this.tally(entry, -1)
    this.context.timers.clear(entry.timer)
  }

  private countTrieChange({ key }: RetainedMessage, bytesBefore: number): void {
    if (key !== 0) this.context.memory.retained.bytes += this.trie.bytes - bytesBefore
  }

  private tally({ key, record, cost }: RetainedMessage, change: 1 | -1): void {
    if (key === 0) return
    this.messageCount += change
    this.storedBytes += change * (record.length + ROW_OVERHEAD)
    this.context.memory.retained.bytes += change * cost
  }
}
