import { BoundedCache } from '../../../pacing/bounded-cache.js'
import type { Slices } from '../../../pacing/slices.js'
import { PayloadDecoder } from '../../../payload/decoder.js'
import { documentOf } from '../../../payload/fields.js'
import { NAMESPACE } from '../../../payload/sparkplug/topic.js'
import type { PayloadContext } from '../../payloads/payload-context.js'
import { KnownGaps } from '../../source/known-gaps.js'
import {
  type ClientRef,
  type Disconnected,
  type MessageLine,
  type Stamp,
  type TraceLine,
  wasPublished,
} from '../../trace/lines.js'
import { Rhythm } from './rhythm.js'
import { Shape } from './shape.js'

const MAX_TOPICS = 20_000
const MAX_FIELDS = 100_000
/** A larger payload's shape is not learned. */
const MAX_PAYLOAD_BYTES = 64 * 1024

const connectionOf = ({ clientId, address }: ClientRef): string => `${clientId} ${address}`

/** Sparkplug reports by exception, so it has no rhythm, and its births state its shape. */
const hasHabits = (line: MessageLine): boolean =>
  wasPublished(line) && line.parent === undefined && line.from.kind !== 'will' && !line.topic.includes(NAMESPACE)

/** Learns each topic's rhythm and shape from a trace. */
export class TopicHabits {
  readonly topics = new Map<string, { rhythm: Rhythm; shape: Shape }>()
  readonly gaps = new KnownGaps()
  private readonly room = { fields: MAX_FIELDS }
  private readonly decoder = new PayloadDecoder()
  private readonly connects = new BoundedCache<string, number>()
  private readonly endings = new BoundedCache<string, Disconnected & Stamp>()
  private firstAt: number | undefined

  constructor(payloads: Pick<PayloadContext, 'rules'>) {
    this.decoder.learn({ type: 'formats', rules: payloads.rules() })
  }

  /** Whether topics or fields were left out for lack of room. */
  get full(): boolean {
    return this.topics.size >= MAX_TOPICS || this.room.fields <= 0
  }

  /** How the sender's connection ended, if it has. */
  endingOf(sender: ClientRef): (Disconnected & Stamp) | undefined {
    return this.endings.get(connectionOf(sender))
  }

  async take(lines: TraceLine[], slices: Slices): Promise<void> {
    for (const line of lines) {
      if (line.type === 'gap') this.gaps.add(line)
      else if ('time' in line) this.firstAt ??= Date.parse(line.time)
      if (line.type === 'connected') this.connects.set(connectionOf(line), Date.parse(line.time))
      else if (line.type === 'disconnected') this.endings.set(connectionOf(line), line)
      else if (line.type === 'message' && hasHabits(line)) {
        const at = Date.parse(line.time)
        const shape = this.noteTime(line, at)
        if (shape && line.payload && line.size <= MAX_PAYLOAD_BYTES) {
          if (!this.decoder.decodeNow(line)) await this.decoder.decodeAll([line])
          shape.take(documentOf(line), at)
        }
      }
      if (slices.due()) await slices.pause()
    }
  }

  private noteTime({ topic, from }: MessageLine, at: number): Shape | undefined {
    const known = this.topics.get(topic)
    known?.rhythm.take(at, from, this.gaps)
    if (known || this.topics.size >= MAX_TOPICS) return known?.shape
    const watchedFrom = this.connects.get(connectionOf(from)) ?? this.firstAt ?? at
    const rhythm = new Rhythm(
      topic,
      at,
      from,
      this.gaps.seenWithin({ clientId: from.clientId, topics: topic }, watchedFrom, at),
    )
    const shape = new Shape(this.room)
    this.topics.set(topic, { rhythm, shape })
    return shape
  }
}
