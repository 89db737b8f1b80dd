import { setTimeout as delay } from 'node:timers/promises'
import { z } from 'zod'
import { checkedText, describeIssues, NAMING_QUOTES, topicName } from '../../api/fields.js'
import { draftOf, messageFields } from '../../api/message-json.js'
import { checkBundleFormat } from '../../api/observer/bundle-format.js'
import type { Draft } from '../../broker/model/message.js'
import { BRIDGE_MARK } from '../../client/bridge-mark.js'
import type { BulkPublisher } from '../../client/bulk-publisher.js'
import { linesOf, nameOfFile, parseLine, unpackedChunksOf } from '../../client/json-lines.js'
import { MAX_PACKET_BYTES } from '../../mqtt/packet.js'
import { LONGEST_TIMER_MS } from '../../pacing/within.js'
import { messageOf, UserError } from '../../text/user-error.js'

/** What a replay skips by default: messages that the broker would generate again itself, or that it denied. */
export const OPTIONAL = ['routes', 'system', 'denied'] as const
type SkippedKind = (typeof OPTIONAL)[number]

const WRITER = 'trace --json'

const isTime = (text: string): boolean => /^\d{4}-\d\d-\d\d[T ]/.test(text) && !Number.isNaN(Date.parse(text))

const heading = z.object({
  type: z.string().default('message'),
  from: z.object({ kind: z.string().optional() }).optional(),
  outcome: z.string().optional(),
})
const message = z.object({
  ...messageFields,
  topic: topicName,
  retain: z.boolean().default(false),
  time: checkedText((text) => (isTime(text) ? undefined : 'is not a time such as 2026-01-31T12:00:00Z')).optional(),
})

export interface RecordingStats {
  messages: number
  skipped: Record<SkippedKind | 'incomplete', number>
  /** Events that the trace skipped while recording. */
  missing: number
  /** The reasons of the recording's gaps. */
  gaps: string[]
  withProperties: number
}

interface RecordedMessage {
  line: number
  draft: Draft
  /** On the wall clock. */
  time: number | undefined
}

/** A file of `trace --json` lines, or a bundle. */
export class Recording {
  /** Counts from the last pass over the file. */
  stats = emptyStats()
  private readonly began = Date.now()

  constructor(
    private readonly file: string,
    private readonly included: readonly SkippedKind[],
  ) {}

  /** Throws at the first bad line. */
  async check(): Promise<void> {
    for await (const _ of this.read());
  }

  /** `speed` multiplies the recorded pace. */
  async play(publisher: BulkPublisher, speed: number, onProgress: (sent: number) => void): Promise<void> {
    let last: number | undefined
    let due = 0
    for await (const { line, draft, time = last } of this.read()) {
      // If the recorder's clock was set back, there is no pause.
      if (last === undefined) due = performance.now()
      else due += Math.max(0, (time ?? last) - last) / speed
      last = time
      const wait = due - performance.now()
      if (wait >= 1) await delay(Math.min(wait, LONGEST_TIMER_MS))
      await publisher.send(draft, this.place(line)).catch((error: UserError) => {
        throw new UserError(`${this.place(line)}: ${error.message}`, error.fix)
      })
      onProgress(this.stats.messages)
    }
  }

  private place(line: number): string {
    return `${nameOfFile(this.file)}:${line}`
  }

  private async *read(): AsyncGenerator<RecordedMessage> {
    this.stats = emptyStats()
    let line = 0
    for await (const bytes of linesOf(this.file, unpackedChunksOf(this.file))) {
      let recorded: RecordedMessage | undefined
      try {
        recorded = this.take(++line, parseLine(bytes, WRITER))
      } catch (error) {
        const why = error instanceof z.ZodError ? describeIssues(error).replaceAll('\n', '; ') : messageOf(error)
        throw new UserError(`${this.place(line)}: ${why}`, (error as UserError).fix ?? 'Fix or remove that line.')
      }
      if (recorded !== undefined) yield recorded
    }
  }

  private take(line: number, value: object | string | undefined): RecordedMessage | undefined {
    if (value === undefined) return undefined
    if (typeof value === 'string') throw new UserError(value)
    const { stats } = this
    const { type, from, outcome } = heading.parse(value)
    if (type === 'skipped' && 'count' in value) stats.missing += Number(value.count)
    if (type === 'bundle') checkBundleFormat(value)
    if (type === 'gap' && 'reason' in value && !stats.gaps.includes(String(value.reason)))
      stats.gaps.push(String(value.reason))
    if (type.trim().toLowerCase() !== 'message') {
      if ('payload' in value) throw new UserError('it has a payload, but its type is not "message"')
      return undefined
    }
    const kind =
      from?.kind === 'route' ? 'routes' : from?.kind === 'system' ? 'system' : outcome === 'denied' && 'denied'
    const skip = kind && !this.included.includes(kind) ? kind : !('payload' in value) && 'size' in value && 'incomplete'
    if (skip) {
      stats.skipped[skip]++
      return undefined
    }
    const { retain, time, ...fields } = message.parse(value, NAMING_QUOTES)
    const at = time ? Date.parse(time) : undefined
    // A live trace piped into a replay can form a loop, which only the bridge mark stops.
    if (at === undefined || at < this.began) fields.properties = unmarked(fields.properties)
    stats.messages++
    if (Object.keys(fields.properties).length > 0) stats.withProperties++
    return { line, draft: { ...draftOf(fields, MAX_PACKET_BYTES), retain }, time: at }
  }
}

type Properties = z.output<typeof message>['properties']

/** Removes the bridge mark. A bridge would otherwise drop the message as having looped. */
function unmarked({ userProperties = [], ...others }: Properties): Properties {
  const kept = userProperties.filter(([name]) => name !== BRIDGE_MARK)
  return kept.length > 0 ? { ...others, userProperties: kept } : others
}

function emptyStats(): RecordingStats {
  return {
    messages: 0,
    skipped: { routes: 0, system: 0, denied: 0, incomplete: 0 },
    missing: 0,
    gaps: [],
    withProperties: 0,
  }
}
