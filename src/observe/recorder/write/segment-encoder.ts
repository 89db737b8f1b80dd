import { ByteWriter } from '../format/bytes.js'
import { Index, type RecordedEvent, type SegmentHead, Traffic } from '../format/records.js'

const EVENT_TAGS: Partial<Record<RecordedEvent['type'], number>> = {
  gap: Index.gap,
  drops: Index.drops,
  delivery: Index.delivery,
}

/** Identifies a segment before it has a file. */
export interface OpenSegment {
  first: number
}

/** Whole records of one segment, from the time `first` to `last`. */
export interface Chunk {
  segment: OpenSegment
  index: Buffer
  traffic: Buffer
  first: number
  last: number
  /** Up to this time, all that was left out has been declared too. */
  settled: number
}

/**
 * Encodes the current segment. Whatever repeats is defined once, and then referred to by its number.
 * An object remembers its definition as a mark, `base` plus that number, which holds while it is above `base`.
 */
export class SegmentEncoder {
  readonly traffic = new ByteWriter()
  base = 0
  /** Unset between segments. */
  segment: OpenSegment | undefined = undefined
  private readonly index = new ByteWriter()
  private defined: Map<string, number>[] = []
  private definitions = 0
  private takenIndex = 0
  private takenTraffic = 0
  private last = 0
  /** What the next record of each kind gives the difference from. */
  private wall = 0
  private tenths = 0
  private eventWall = 0
  private messageId = 0
  private laterId = 0
  private ackTag = 0

  /** The bytes that `take` would return. */
  get waiting(): number {
    return this.index.length + this.traffic.length
  }

  /** The segment's size so far, before compression. */
  get size(): number {
    return this.takenIndex + this.takenTraffic + this.waiting
  }

  begin(first: number, head: SegmentHead): void {
    this.segment = { first }
    this.last = first
    this.json(head)
  }

  /** Discards what has not been taken. */
  end(): void {
    this.index.length = this.traffic.length = 0
    this.defined = []
    this.segment = undefined
    this.base += this.definitions
    this.definitions = this.takenIndex = this.takenTraffic = 0
    this.wall = this.tenths = this.eventWall = this.messageId = this.laterId = this.ackTag = 0
  }

  /** No record in the chunk speaks of a time before `first`. */
  take(first: number, isSettled: boolean): Chunk {
    const segment = this.segment as OpenSegment
    const isFirst = this.takenIndex === 0
    const [index, traffic] = [this.index.take(), this.traffic.take()]
    this.takenIndex += index.length
    this.takenTraffic += traffic.length
    return {
      segment,
      index,
      traffic,
      first: isFirst ? segment.first : first,
      last: this.last,
      settled: isSettled ? this.last : first,
    }
  }

  reuse({ index, traffic }: Chunk): void {
    this.index.reuse(index)
    this.traffic.reuse(traffic)
  }

  /** Defines a topic, whether or not it has been defined before. */
  topic(bytes: Buffer, start: number, end: number): number {
    this.index.number(Index.topic)
    this.index.number(end - start)
    this.index.copy(bytes, start, end)
    return ++this.definitions
  }

  text(tag: number, text: string): number {
    this.defined[tag] ??= new Map()
    const known = this.defined[tag].get(text)
    if (known !== undefined) return known
    this.index.number(tag)
    this.index.text(text)
    this.defined[tag].set(text, ++this.definitions)
    return this.definitions
  }

  json(value: object): number {
    return this.text(Index.json, JSON.stringify(value))
  }

  event(facts: RecordedEvent, wall: number): void {
    const { index } = this
    index.number(EVENT_TAGS[facts.type] ?? Index.event)
    index.number(this.takenTraffic + this.traffic.length)
    index.signed(wall - this.eventWall)
    index.text(JSON.stringify(facts))
    this.eventWall = wall
    this.last = Math.max(this.last, facts.type === 'gap' ? Date.parse(facts.until) : wall)
  }

  /** Sets the time of the traffic that follows: the wall clock in ms, and the monotonic one in tenths of a ms. */
  setTime(wall: number, tenths: number): void {
    if (wall === this.wall && tenths === this.tenths) return
    this.traffic.number(Traffic.time)
    this.traffic.signed(wall - this.wall)
    this.traffic.signed(tenths - this.tenths)
    this.wall = wall
    this.tenths = tenths
    if (wall > this.last) this.last = wall
  }

  /** Begins a `message`, `problem`, `repeat` or `arrival`. */
  message(tag: number, id: number): void {
    this.traffic.number(tag)
    this.traffic.signed(id - this.messageId)
    this.messageId = id
  }

  later(id: number): void {
    this.traffic.number(Traffic.later)
    this.traffic.signed(id - this.laterId)
    this.laterId = id
  }

  ack(tag: number, ackTag: number, recipient: number): void {
    this.traffic.number(tag)
    this.traffic.signed(ackTag - this.ackTag)
    this.traffic.number(recipient)
    this.ackTag = ackTag
  }

  /** The properties lie from `start` to `payloadStart`. `kept` is how much of the payload to keep; -1 for no content. */
  content(bytes: Buffer, start: number, payloadStart: number, size: number, kept: number): void {
    const { traffic } = this
    traffic.number(size)
    traffic.number(kept + 1)
    if (kept < 0) return
    traffic.number(payloadStart - start)
    traffic.copy(bytes, start, payloadStart + kept)
  }
}
