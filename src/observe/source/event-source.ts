import { timeOf } from '../../config/formats/times.js'
import type { PayloadRule } from '../../payload/rules.js'
import type { Cause, ClientRef, Stamp, TraceLine, TraceOptions } from '../trace/lines.js'
import type { TraceSelector } from '../trace/selector.js'
import type { TraceWriter } from '../trace/writer.js'

/** What a source may be unable to know. */
export type BlindSpot =
  /** Who published a message. */
  | 'senders'
  /** Who was sent it. */
  | 'recipients'
  /** Connects, disconnects, refusals and subscriptions. */
  | 'clients'
  /** The rule that allowed or denied something. */
  | 'permits'
  /** What waits in a session. */
  | 'queues'
  /** Clients that reach the broker by another way. */
  | 'other-clients'
  /** What a saved trace's filters left out. */
  | 'untraced'

export const PROXY_BLIND_SPOTS: BlindSpot[] = ['permits', 'queues', 'other-clients']
/** A file that marks a data folder as a proxy's. */
export const PROXY_MARK = 'proxy.txt'

export interface SourceInfo {
  /** `folder` is a stopped broker's data folder, and `file` a bundle or a saved trace. */
  kind: 'broker' | 'proxy' | 'subscriber' | 'folder' | 'file'
  /** The `node` of its lines. */
  name: string
  /** What it watches or reads: a URL without credentials, or a path. */
  of?: string
  blindSpots: readonly BlindSpot[]
  /** Set for a proxy that keeps payloads off the disk, which a bundle must do too. */
  noPayloads?: true
}

/** Whether it has only a past, and no live events. */
export const isRecorded = (info: SourceInfo | undefined): boolean => info?.kind === 'file' || info?.kind === 'folder'

/** Both ends are on the wall clock, and included. `since` is 0 for all that there is. */
export interface TimeRange {
  since: number
  until: number
}

export const rangeOf = ({ since, until = 0 }: Pick<TraceOptions, 'since' | 'until'>, now = Date.now()): TimeRange => ({
  since: since === undefined ? 0 : timeOf(since, now),
  until: Math.min(timeOf(until, now), now),
})

export interface PastQuery
  extends TimeRange,
    Pick<
      TraceOptions,
      'filters' | 'client' | 'user' | 'problems' | 'connections' | 'packets' | 'progress' | 'prefilter'
    > {
  /** The formats of topics. Without them, `prefilter` is not applied. */
  formats?: PayloadRule[]
  /** Only about this many messages, the newest. A gap with the reason `limit` stands for the earlier ones. */
  limit?: number
}

/**
 * Repeated drops of one kind, from `firstTime` to `lastTime`. They are counted apart from the messages, so that doctor
 * knows of them however few messages are kept.
 */
export interface DropCount extends ClientRef, Cause {
  type: 'drops'
  /** Whether the client is the publisher of messages that reached nobody, or a recipient that missed them. */
  side: 'publisher' | 'recipient'
  count: number
  /** Set if the line was made later than the last drop. */
  lastTime?: string
  topic?: string
  /** Set if other topics are counted here too. */
  manyTopics?: true
  bridge?: string
  boundFor?: string
}

export type SummaryLine = TraceLine | (DropCount & Stamp)

/**
 * Where readers get their events: a broker, a proxy, a subscriber or a file. Lines come in batches, oldest first, with
 * a `gap` line for whatever is missing. Reading never blocks the event loop for long.
 */
export interface EventSource {
  readonly info: SourceInfo
  /** The lines that a live trace with these options would have shown. A batch never splits a message's tree. */
  past(query: PastQuery, signal?: AbortSignal): AsyncIterable<TraceLine[]>
  /** Everything but messages, deliveries and packets, and with the drop counts. It is quick, as it reads no messages. */
  summary(query: TimeRange & { client?: string }, signal?: AbortSignal): AsyncIterable<SummaryLine[]>
  /** The time on the source's clock, if that may not be the system's. */
  now?(): number
  /** Sends events as they happen, until the returned function is called. A file has none. */
  live?(selector: TraceSelector, writer: TraceWriter): () => void
}
