import { constants, inflateRawSync } from 'node:zlib'
import type { Topic } from '../../../topics/topic.js'
import { ByteReader } from '../format/bytes.js'
import type { Frames } from '../format/frames.js'
import { Index, type RecordedEvent, type SegmentHead } from '../format/records.js'

/** A segment ends at 8 MiB, but its last record may be a tree with very many recipients. */
const MAX_STREAM_BYTES = 512 * 2 ** 20

/** An event whose JSON has not been read yet. */
export interface IndexedEvent {
  tag: number
  /** How much of the traffic stream came before it. */
  offset: number
  wall: number
  start: number
  end: number
}

function inflate(parts: Buffer[]): Buffer {
  const bytes = Buffer.concat(parts)
  const chunkSize = Math.min(2 ** 20, 8 * bytes.length + 1024)
  return inflateRawSync(bytes, { finishFlush: constants.Z_SYNC_FLUSH, chunkSize, maxOutputLength: MAX_STREAM_BYTES })
}

/** A segment being read. Its index tells whether its traffic, which is far larger, needs inflating. */
export class Segment {
  readonly events: IndexedEvent[] = []
  readonly node: string
  /** By the number of the definition. */
  readonly tags = [0]
  private readonly starts = [0]
  private readonly ends = [0]
  private readonly values: unknown[]
  private readonly index: Buffer

  constructor(private readonly frames: Frames) {
    this.index = inflate(frames.index)
    const reader = new ByteReader(this.index)
    let wall = 0
    while (!reader.done) {
      const tag = reader.number()
      if (tag < Index.event) {
        this.tags.push(tag)
        this.starts.push(reader.skip(reader.number()))
        this.ends.push(reader.at)
      } else {
        const offset = reader.number()
        wall += reader.signed()
        this.events.push({ tag, offset, wall, start: reader.skip(reader.number()), end: reader.at })
      }
    }
    this.values = new Array(this.tags.length)
    this.node = this.json<SegmentHead>(1).node
  }

  traffic(): Buffer {
    return inflate(this.frames.traffic)
  }

  /** Whether any definition or event holds these bytes. */
  mentions(bytes: Buffer): boolean {
    return this.index.includes(bytes)
  }

  pointAt(number: number, topic: Topic): Topic {
    return topic.point(this.index, this.starts[number], this.ends[number])
  }

  text(number: number): string {
    this.values[number] ??= this.decode(number)
    return this.values[number] as string
  }

  /** The object is shared: do not change it. */
  json<Value>(number: number): Value {
    this.values[number] ??= JSON.parse(this.decode(number))
    return this.values[number] as Value
  }

  /** The event's JSON. */
  textOf({ start, end }: IndexedEvent): string {
    return this.index.toString('utf8', start, end)
  }

  factsOf<Facts extends RecordedEvent>(event: IndexedEvent): Facts {
    return JSON.parse(this.textOf(event))
  }

  private decode(number: number): string {
    if (!(number > 0 && number < this.tags.length)) throw new RangeError('A record refers to no definition')
    return this.index.toString('utf8', this.starts[number], this.ends[number])
  }
}
