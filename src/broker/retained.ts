import { NO_BYTES } from '../mqtt/bytes.js'
import type { QoS } from '../mqtt/packet.js'
import { namesMatching } from '../topics/names.js'
import { Trie } from '../topics/trie.js'
import type { Place } from './arena.js'
import type { Broker } from './broker.js'
import type { DropReason } from './drops.js'
import type { Saved } from './journal.js'
import { COST } from './memory-budget.js'
import { Message } from './message.js'
import { readRecord, recordSize, writeRecord } from './record.js'
import { Timer } from './timers.js'

/** What a row takes in the store besides its record. */
const ROW_OVERHEAD = 32
const place: Place = { bytes: NO_BYTES, start: 0 }

/** What a message takes in memory, apart from its nodes in the trie. */
export const retainedCost = (message: Message, size: number): number =>
  COST.retained + size + (message.expiryAt === 0 ? 0 : COST.timer)

export class Retained implements Saved {
  /** How often it has been sent to a new subscription since the broker started. */
  replays = 0
  timer: Timer | undefined = undefined

  constructor(
    /** One character a byte: a string is the smallest way to hold bytes, and pins no pool. */
    readonly record: string,
    readonly id: number,
    readonly qos: QoS,
    /** 0 for the broker's own, which are not stored. */
    readonly key: number,
  ) {}

  get cost(): number {
    return COST.retained + this.record.length + (this.timer === undefined ? 0 : COST.timer)
  }

  encode(): Buffer {
    return Buffer.from(this.record, 'latin1')
  }

  /** A message that owns its bytes. */
  toMessage(): Message {
    return readRecord(this.encode(), 0, new Message())
  }
}

/** The last retained message of each topic: in memory, and written through to the store. */
export class RetainedMessages {
  readonly trie = new Trie<Retained>()
  /** None of these counts the broker's own, under `$SYS`. */
  storedBytes = 0
  count = 0
  private lastKey = 0

  constructor(private readonly broker: Broker) {}

  /** What they take in memory, which `limits.retained` bounds. */
  get bytes(): number {
    return this.broker.memory.retained.bytes
  }

  /** Why the message cannot be retained. Deleting, and replacing by one no larger, need no room. */
  refusal(message: Message): DropReason | undefined {
    const { quota, config, journal, memory } = this.broker
    if (message.origin.kind === 'system') return undefined
    if (journal.failure !== undefined && message.origin.kind !== 'will') return 'store-failing'
    if (message.payloadSize === 0) return undefined
    const { topic } = message
    const old = this.trie.find(topic)?.value
    const cost = retainedCost(message, recordSize(message))
    const growth = old === undefined ? cost + Trie.largestGrowth(topic.levels, topic.size) : cost - old.cost
    if (growth <= 0) return undefined
    if (this.bytes + growth > config.limits.retained) return 'retained-full'
    if (growth > memory.retained.room) return 'state-full'
    // No overflow rule drops a retained message, so there must be room without that.
    return (
      (message.origin.kind === 'will' ? undefined : quota.refusalToStore()) ??
      (this.storedBytes + growth > config.storage.max ? 'store-full' : undefined)
    )
  }

  /** An empty payload deletes. [MQTT-3.3.1-5] [MQTT-3.3.1-6] */
  set(message: Message): void {
    if (message.payloadSize === 0) return void this.delete(message.topic.toString())
    const entry = this.put(message)
    const { retainedChanged } = this.broker.events
    if (retainedChanged.heard && entry.key !== 0) retainedChanged.emit(message.topic.toString(), entry)
  }

  /** False if there was none. */
  delete(topic: string): boolean {
    this.broker.events.retainedChanged.emit(topic, undefined)
    return this.remove(topic)
  }

  /** `set`, for a message that another node has taken. */
  put(message: Message): Retained {
    const { arena } = this.broker.turn
    const { used } = arena
    const size = recordSize(message)
    const { bytes, start } = arena.allocate(size, place)
    writeRecord(message, bytes, start)
    arena.used = used
    const old = this.trie.find(message.topic)?.value
    const key = old?.key || (message.origin.kind === 'system' ? 0 : ++this.lastKey)
    const entry = this.insert(message, bytes.toString('latin1', start, start + size), key)
    if (key === 0) return entry
    this.broker.journal.put('retained', key, entry)
    this.broker.journal.pendingBytes += size
    return entry
  }

  /** `delete`, for a change that every node makes by itself. */
  remove(topic: string): boolean {
    const entry = this.trie.get(topic)
    if (entry === undefined) return false
    this.uncount(entry)
    this.changeTrie(entry, () => this.trie.delete(topic))
    if (entry.key !== 0) this.broker.journal.remove('retained', entry.key)
    return true
  }

  restore(key: number, row: Buffer, message: Message): void {
    this.lastKey = key
    this.insert(readRecord(row, 0, message), row.toString('latin1'), key)
    this.broker.router.lastId = Math.max(this.broker.router.lastId, message.id)
  }

  /** False if a scan would surely find nothing. */
  mayMatch(filter: string): boolean {
    const literal = filter.replace(/(^|\/)[+#].*/s, '')
    return /^[+#]/.test(filter) ? this.trie.size > 0 : this.trie.node(literal) !== undefined
  }

  /** Yields undefined for each topic level passed on the way, so that the caller can pace a long search. */
  scan(filter: string): Generator<Retained | undefined> {
    return namesMatching(this.trie, filter)
  }

  /** Makes `message` a view of the entry, until the next `turn.relieve`. */
  read({ record }: Retained, message: Message): Message {
    const { bytes, start } = this.broker.turn.arena.allocate(record.length, place)
    bytes.write(record, start, 'latin1')
    return readRecord(bytes, start, message)
  }

  private insert(message: Message, record: string, key: number): Retained {
    const entry = new Retained(record, message.id, message.qos, key)
    const node = this.trie.find(message.topic)
    if (node?.value === undefined) this.changeTrie(entry, () => this.trie.ensure(message.topic.toString(), () => entry))
    else {
      this.uncount(node.value)
      node.value = entry
    }
    if (message.expiryAt !== 0) this.expire(entry, message.expiresAt)
    this.tally(entry, 1)
    return entry
  }

  private expire(entry: Retained, expiresAt: number): void {
    const { timers, turn } = this.broker
    const timer = new Timer(() => this.remove(entry.toMessage().topic.toString()))
    entry.timer = timers.set(timer, turn.now + expiresAt - turn.wall)
  }

  private uncount(entry: Retained): void {
    this.tally(entry, -1)
    this.broker.timers.clear(entry.timer)
  }

  private changeTrie({ key }: Retained, change: () => void): void {
    const { bytes } = this.trie
    change()
    if (key !== 0) this.broker.memory.retained.bytes += this.trie.bytes - bytes
  }

  private tally({ key, record, cost }: Retained, change: 1 | -1): void {
    if (key === 0) return
    this.count += change
    this.storedBytes += change * (record.length + ROW_OVERHEAD)
    this.broker.memory.retained.bytes += change * cost
  }
}
