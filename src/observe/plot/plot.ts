import { ownerName, parseSparkplugTopic } from '../../payload/sparkplug/topic.js'
import { Coverage } from '../source/coverage.js'
import { type Gap, isOrdinaryEnding, type MessageLine, type TraceLine } from '../trace/lines.js'
import type { Point } from './points.js'
import { Samples } from './samples.js'

const MAX_SERIES = 8
const MAX_NAMES = 10_000
const MAX_MARKS = 4000

export interface Series {
  /** The topic or, for Sparkplug, the node or device, whose births and data make one line. */
  subject: string
  field: string
  samples: Samples
  senders: Set<string | undefined>
}

/** A sender's disconnect, or a time that the source lacks. */
export interface Mark {
  kind: 'disconnect' | 'broken' | 'gap'
  from: number
  to: number
  /** Missing if it concerns everybody. */
  clientId?: string
}

/** The lowest and highest value, and the first and last time. */
export function extremesOf(series: Series[]): Record<'low' | 'high' | 'first' | 'last', number> {
  const found = { low: Infinity, high: -Infinity, first: Infinity, last: -Infinity }
  for (const { samples } of series) {
    for (const { at, value } of samples.list) {
      found.low = Math.min(found.low, value)
      found.high = Math.max(found.high, value)
      found.first = Math.min(found.first, at)
      found.last = Math.max(found.last, at)
    }
  }
  return found
}

/** What a chart shows. Its memory is bounded, however many points it is given. */
export class Plot {
  readonly series = new Map<string, Series>()
  /** The series that came after there was no more room. */
  readonly leftOut = new Set<string>()
  private allMarks: Mark[] = []
  private readonly senders = new Set<string | undefined>([undefined])
  private readonly coverage = new Coverage()

  add({ topic, from }: MessageLine, points: Point[]): void {
    const sparkplug = points.length > 0 ? parseSparkplugTopic(topic) : undefined
    const subject = sparkplug && sparkplug.kind !== 'CMD' ? ownerName(sparkplug) : topic
    for (const { time, field, value } of points) {
      const key = `${subject}\0${field}`
      if (!this.series.has(key) && this.series.size < MAX_SERIES)
        this.series.set(key, { subject, field, samples: new Samples(), senders: new Set() })
      const series = this.series.get(key)
      if (series === undefined && this.leftOut.size < MAX_NAMES) this.leftOut.add(key)
      series?.samples.add(Date.parse(time), Number(value))
      for (const set of [series?.senders, this.senders]) if (set && set.size < MAX_NAMES) set.add(from.clientId)
    }
  }

  /** Takes any line, and keeps the disconnects and gaps that concern a sender of the points so far. */
  mark(line: TraceLine): void {
    if ((line.type !== 'gap' && line.type !== 'disconnected') || !this.concerns(line)) return
    const { clientId } = line
    const from = Date.parse(line.time)
    if (line.type === 'gap') {
      this.coverage.add(line)
      this.allMarks.push({ kind: 'gap', from, to: Date.parse(line.until), clientId })
    } else {
      const orderly = isOrdinaryEnding(line.code) && line.code !== 'connection-lost'
      this.allMarks.push({ kind: orderly ? 'disconnect' : 'broken', from, to: from, clientId })
    }
    if (this.allMarks.length > MAX_MARKS) this.mergeMarks()
  }

  get marks(): Mark[] {
    const drawn = [...this.series.values()]
    return this.allMarks.filter(
      ({ clientId }) => clientId === undefined || drawn.some(({ senders }) => senders.has(clientId)),
    )
  }

  get gaps(): Gap[] {
    return this.coverage.list()
  }

  /** For a chart that moves on. A series that has ended makes room for a new one. */
  dropBefore(at: number): void {
    for (const [key, { samples }] of this.series) if (samples.dropBefore(at) === 0) this.series.delete(key)
    if (this.series.size < MAX_SERIES) this.leftOut.clear()
    this.allMarks = this.allMarks.filter(({ to }) => to >= at)
  }

  /** A gap in an unknown sender's messages may hide the first points, so it counts until there are some. */
  private concerns({ type, clientId }: { type: string; clientId?: string }): boolean {
    return this.senders.has(clientId) || (type === 'gap' && this.series.size === 0)
  }

  /** Joins marks of one kind that no chart could tell apart. */
  private mergeMarks(): void {
    const marks = this.allMarks
    const step = (marks[marks.length - 1].to - marks[0].from) / (MAX_MARKS / 8) || 1
    const merged = new Map<string, Mark>()
    for (const mark of marks) {
      const key = `${mark.kind} ${Math.floor(mark.from / step)}`
      const { from, to, clientId } = merged.get(key) ?? mark
      merged.set(key, {
        ...mark,
        from,
        to: Math.max(to, mark.to),
        clientId: clientId === mark.clientId ? clientId : undefined,
      })
    }
    this.allMarks = [...merged.values()]
  }
}
