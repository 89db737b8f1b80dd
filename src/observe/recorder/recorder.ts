import type { Clock } from '../../broker/ports/clock.js'
import type { Log } from '../../broker/ports/log.js'
import type { RecorderConfig } from '../../config/config.js'
import { SYSTEM_CLOCK } from '../../pacing/system-clock.js'
import { messageOf } from '../../text/user-error.js'
import { version } from '../../version.js'
import type { EventSource, PastQuery, SummaryLine, TimeRange } from '../source/event-source.js'
import { hostOf } from '../trace/facts.js'
import type { TraceLine } from '../trace/lines.js'
import type { RecordedEvent } from './format/records.js'
import { CLOCK_STEP_MS, recordingFolder } from './format/segment-files.js'
import type { Snapshot } from './read/recording.js'
import { ScanThread } from './read/scan-thread.js'
import { DropCounter } from './write/drop-counter.js'
import { FairShare, type Share } from './write/fair-share.js'
import { gapBetween, type TimedGap, takeGaps } from './write/gaps.js'
import { type Chunk, SegmentEncoder } from './write/segment-encoder.js'
import { DiskShort, SegmentWriter } from './write/segment-writer.js'
import { ORDINARY, PINNED, TopicRules } from './write/topic-rules.js'

const MIB = 2 ** 20
/** A period begins with the first record after the last period, and ends with a write. */
const PERIOD_MS = 750
const CHUNK_BYTES = 256 * 1024
/** If the disk falls this far behind, everything is thinned. */
const MAX_BACKLOG_BYTES = 16 * MIB
/** Before compression. A segment also takes at most an eighth of `max` and of `keep`. */
const SEGMENT_BYTES = 8 * MIB
const SEGMENT_MS = 3_600_000
const SEGMENTS_AT_LEAST = 8
const WHOLE_PAYLOAD_BYTES = 4096
const CUT_PAYLOAD_BYTES = 256
const MAX_PINNED_BYTES = 16 * MIB
const GIB_A_DAY = 2 ** 30 / 86_400

export interface RecorderOptions {
  /** The data folder, which the caller holds alone. */
  dir: string
  /** The `node` of the lines. */
  name: string
  settings: RecorderConfig
  log: Pick<Log, 'warn'>
  /** Its starts and stops are then not those of the broker. */
  proxy?: true
  clock?: Pick<Clock, 'monotonic' | 'wall'>
}

/**
 * Keeps events on disk within a budget, notes what it leaves out, and answers questions about the past.
 * Messages come through a `BrokerInput` or a `LineInput`.
 */
export class Recorder implements Pick<EventSource, 'past' | 'summary'> {
  readonly encoder = new SegmentEncoder()
  /** Together, these three write about 1 GiB a day. */
  readonly messages = new FairShare(
    { perSecond: 21_000, burst: 60_000 },
    { perSecond: (3 / 4) * GIB_A_DAY, burst: 256 * MIB },
  )
  readonly laterDeliveries = new FairShare(
    { perSecond: 42_000, burst: 120_000 },
    { perSecond: GIB_A_DAY / 8, burst: 32 * MIB },
  )
  private readonly events = new FairShare(
    { perSecond: 100_000, burst: 500_000 },
    { perSecond: GIB_A_DAY / 8, burst: 32 * MIB },
  )
  readonly drops = new DropCounter()
  rules: TopicRules
  settings: RecorderConfig
  /** False before the start, after the stop, and with `max: 0`. */
  on = false
  private readonly clock: Pick<Clock, 'monotonic' | 'wall'>
  private readonly folder: string
  private readonly writer: SegmentWriter
  private readonly scans = new ScanThread()
  private timer: NodeJS.Timeout | undefined = undefined
  private periodStart = 0
  private refilledAt: number
  /** The current segment ends when the time leaves this range, or at this size. */
  private segmentFrom = 0
  private segmentUntil = 0
  private segmentBytes = 0
  /** The segment's size before its last record. */
  private preparedAt = 0
  private missedPinned = false
  /** A time that was not recorded at all, until a segment says so. */
  private missing: Snapshot['missing'] = undefined
  private lastWarning = ''

  constructor(private readonly options: RecorderOptions) {
    this.clock = options.clock ?? SYSTEM_CLOCK
    this.settings = options.settings
    this.rules = new TopicRules(options.settings)
    this.folder = recordingFolder(options.dir)
    this.refilledAt = this.clock.monotonic()
    this.writer = new SegmentWriter(this.folder, {
      settings: () => this.settings,
      wall: () => this.wall(),
      lost: (chunk, error) => this.lost(chunk, error),
      done: (chunk) => this.encoder.reuse(chunk),
      failed: (error) => this.warn(error),
    })
  }

  /** Returns whether the run before stopped in order. It does not throw: a broker runs without its recording. */
  async start(): Promise<boolean> {
    const { clean, last } = await this.writer.start()
    const now = this.wall()
    this.on = this.settings.max > 0
    if (this.on) {
      if (last !== undefined)
        this.missing = { reason: this.options.proxy ? 'proxy-down' : 'down', from: Math.min(last, now), until: now }
      this.write({ type: 'broker-started', clean, version: version(), proxy: this.options.proxy }, now)
      this.flush(true)
    } else await this.writer.trim()
    return clean
  }

  async configure(settings: RecorderConfig): Promise<void> {
    this.flush(true)
    this.encoder.end()
    this.settings = settings
    this.rules = new TopicRules(settings, this.rules)
    this.on = settings.max > 0
    await this.writer.trim()
  }

  async stop(): Promise<void> {
    if (this.on) this.write({ type: 'broker-stopped', proxy: this.options.proxy }, this.wall())
    this.flush(true)
    this.on = false
    clearTimeout(this.timer)
    await Promise.all([this.writer.stop(), this.scans.stop()])
  }

  /** Ends where the recording is at the time of the call, so that a live trace can go on from there. */
  past(query: PastQuery, signal?: AbortSignal): AsyncIterable<TraceLine[]> {
    return this.scans.ask(this.snapshot(), { past: query }, signal)
  }

  summary(
    { since, until, client }: TimeRange & { client?: string },
    signal?: AbortSignal,
  ): AsyncIterable<SummaryLine[]> {
    return this.scans.ask(this.snapshot(), { summary: { since, until, client } }, signal)
  }

  /** Records anything but a message. */
  event(facts: RecordedEvent, wall: number): void {
    if (!this.on) return
    const { events, encoder } = this
    this.beginPeriod(wall)
    // Before a login, only the address is known to be the sender's.
    const address = facts.type === 'refused' ? hostOf(facts.address) : undefined
    const who = address === undefined ? { clientId: facts.clientId } : { address }
    const share = events.shareOf(address ?? facts.clientId ?? '', who)
    if (!this.admits(events, share, ORDINARY)) return share.miss(wall)
    this.prepare(wall)
    const { size } = encoder
    encoder.event(this.withoutExcluded(facts), wall)
    events.charge(share, encoder.size - size)
  }

  admits(budget: FairShare, share: Share, rule: number): boolean {
    if (this.writer.backlog <= MAX_BACKLOG_BYTES) return rule === ORDINARY ? budget.admits(share) : rule === PINNED
    if (rule === PINNED) this.missedPinned = true
    return false
  }

  /** How much of a payload to keep, or -1 for no content at all. */
  keptOf(size: number, pinned: boolean): number {
    if (!this.settings.payloads) return -1
    return size <= (pinned ? Math.min(MAX_PINNED_BYTES, this.settings.max / SEGMENTS_AT_LEAST) : WHOLE_PAYLOAD_BYTES)
      ? size
      : CUT_PAYLOAD_BYTES
  }

  /** Call before counting anything, so that the count is written. */
  beginPeriod(wall: number): void {
    if (this.timer === undefined) this.startTimer(wall)
  }

  /** Call before each record. It may begin a new segment, in which no earlier definition holds. */
  prepare(wall: number): void {
    const { encoder } = this
    this.beginPeriod(wall)
    if (encoder.size - this.preparedAt > CHUNK_BYTES) this.allowFor(encoder.size - this.preparedAt)
    if (encoder.waiting >= CHUNK_BYTES && this.writer.backlog === 0) this.handOver(false)
    const fits =
      wall >= this.segmentFrom - CLOCK_STEP_MS && wall < this.segmentUntil && encoder.size < this.segmentBytes
    if (!fits || encoder.segment === undefined) this.beginSegment(wall)
    this.preparedAt = encoder.size
  }

  /** A message to very many sessions would fill a segment with their names, which the next would have to write again. */
  private allowFor(recordBytes: number): void {
    this.segmentBytes = Math.max(
      this.segmentBytes,
      Math.min(4 * recordBytes, (2 * this.settings.max) / SEGMENTS_AT_LEAST),
    )
  }

  private wall(): number {
    return Math.floor(this.clock.wall())
  }

  private startTimer(wall: number): void {
    const now = this.clock.monotonic()
    for (const budget of [this.messages, this.laterDeliveries, this.events])
      budget.refill((now - this.refilledAt) / 1000, this.writer.ratio)
    this.refilledAt = now
    this.periodStart = wall
    this.timer = setTimeout(() => this.endPeriod(), PERIOD_MS).unref()
  }

  private endPeriod(): void {
    const dropsWait = this.flush(false)
    for (const budget of [this.messages, this.laterDeliveries, this.events]) budget.endPeriod()
    this.timer = undefined
    if (dropsWait) this.startTimer(this.wall())
  }

  /** Writes all that waits. Unless `all` is set, repeated drops may go on waiting; it returns whether they do. */
  private flush(all: boolean): boolean {
    if (!this.on) return false
    const wall = this.wall()
    const dropsWait = this.drops.flush(wall, all, (drops) => this.event(drops, wall))
    for (const gap of this.takeGaps()) this.write(gap.facts, gap.wall)
    this.handOver()
    return dropsWait
  }

  /** What has been left out since the last call, oldest first. */
  private takeGaps(): TimedGap[] {
    const { pin } = this.settings
    const thinned = takeGaps(this.messages.shares.values(), 'thinned', 'count')
    if (pin.length > 0 && !this.missedPinned) for (const { facts } of thinned) facts.except = pin
    this.missedPinned = false
    for (const { facts } of thinned) this.messages.missed += facts.count ?? 0
    const gaps = [
      ...thinned,
      ...takeGaps(this.laterDeliveries.shares.values(), 'thinned', 'events'),
      ...takeGaps(this.events.shares.values(), 'thinned', 'events'),
      ...takeGaps(this.rules.excluded, 'excluded', 'count'),
      ...takeGaps(this.rules.excludedLater, 'excluded', 'events'),
    ]
    return gaps.sort((one, other) => one.wall - other.wall)
  }

  /** For what is never thinned. */
  private write(facts: RecordedEvent, wall: number): void {
    this.prepare(wall)
    const { size } = this.encoder
    this.encoder.event(facts, wall)
    this.messages.chargeBytes(this.encoder.size - size)
  }

  private handOver(isSettled = true): void {
    if (this.encoder.waiting > 0) this.writer.append(this.encoder.take(this.periodStart, isSettled))
  }

  private beginSegment(wall: number): void {
    const { encoder, settings, missing } = this
    // A gap belongs to the segment in which it began.
    const gaps = this.takeGaps()
    const isEarlier = (gap: TimedGap): boolean => gap.wall >= this.segmentFrom && gap.wall < this.segmentUntil
    const later = encoder.segment === undefined ? gaps : gaps.filter((gap) => !isEarlier(gap))
    for (const gap of gaps) if (!later.includes(gap)) encoder.event(gap.facts, gap.wall)
    if (missing) later.unshift(gapBetween(missing.reason, missing.from, missing.until))
    this.missing = undefined
    this.handOver()
    encoder.end()
    this.segmentFrom = wall
    this.segmentUntil = wall + Math.min(SEGMENT_MS, settings.keep / SEGMENTS_AT_LEAST)
    this.segmentBytes = Math.min(SEGMENT_BYTES, settings.max / SEGMENTS_AT_LEAST)
    encoder.begin(Math.min(wall, ...later.map((gap) => gap.wall)), { node: this.options.name })
    for (const gap of later) encoder.event(gap.facts, gap.wall)
  }

  /** Later records may rest on definitions that were lost, so the segment ends here. */
  private lost({ segment, first, last }: Chunk, error: unknown): void {
    const { encoder, missing } = this
    const isFull = error instanceof DiskShort || /^(ENOSPC|EDQUOT)$/.test((error as { code?: string })?.code ?? '')
    const reason = error === undefined ? (missing?.reason ?? 'disk-full') : isFull ? 'disk-full' : 'write-failed'
    const until = Math.max(segment === encoder.segment ? this.wall() : last, missing?.until ?? 0)
    this.missing = { reason, from: Math.min(first, missing?.from ?? first), until }
    if (segment !== encoder.segment) this.handOver(false)
    encoder.end()
    if (error !== undefined) this.warn(isFull ? 'the disk is short, and the store comes first' : error)
  }

  private warn(error: unknown): void {
    const why = (error as { code?: string }).code ?? messageOf(error)
    if (why !== this.lastWarning) this.options.log.warn({ why: messageOf(error) }, 'the recording cannot be written')
    this.lastWarning = why
  }

  private withoutExcluded(facts: RecordedEvent): RecordedEvent {
    const { rules } = this
    if (!rules.any) return facts
    if (facts.type === 'disconnected' && facts.lastSent && rules.excludes(facts.lastSent.topic))
      return { ...facts, lastSent: { ...facts.lastSent, topic: undefined } }
    if (!('topic' in facts) || !rules.excludes(facts.topic)) return facts
    return facts.type === 'will' ? { ...facts, topic: 'an excluded topic' } : { ...facts, topic: undefined }
  }

  private async snapshot(): Promise<Snapshot> {
    this.flush(true)
    const end = await this.writer.position()
    const now = this.wall()
    const missing = this.settings.max === 0 ? { reason: 'off', from: 0, until: now } : this.missing
    return { folder: this.folder, node: this.options.name, end, missing, now }
  }
}
