import type { DropCount } from '../../source/event-source.js'
import type { Cause, ClientRef, DeliveryFacts, Facts, GapFacts } from '../../trace/lines.js'
import type { Concerns } from '../../trace/selector.js'

// The records of a segment's two streams. docs/recorder.md gives their layout.

/** The index stream. Definitions are numbered from 1, in their order. */
export const Index = {
  /** Definitions. */
  topic: 1,
  filter: 2,
  json: 3,
  /** The sources of the routes that were in force. */
  routes: 4,
  /** Events. */
  event: 5,
  gap: 6,
  drops: 7,
  delivery: 8,
} as const

/** The traffic stream. */
export const Traffic = {
  time: 1,
  message: 2,
  /** A message that `--problems` shows. */
  problem: 3,
  /** The next message of a publish batch, with the sender and fates of the last. */
  repeat: 4,
  /** A message that another node has routed. */
  arrival: 5,
  /** What became of a delivery after its message was routed. */
  later: 6,
  acknowledged: 7,
  rejected: 8,
} as const

/** The flags of a `later` record. */
export const SHOWS_SENDER = 1
export const AWAITS_ACK = 2

/** The first definition of each segment. */
export interface SegmentHead {
  node: string
}

export interface Recipient extends ClientRef {
  clientId: string
  bridge?: string
}

export type Outcome = Cause & Pick<DeliveryFacts, 'outcome' | 'boundFor' | 'retained'>

/** A drop that names no message. It has what a trace needs to tell whether it is concerned. */
export interface UnnamedDrop extends DeliveryFacts {
  session?: Concerns
}

export interface RecordedGap extends GapFacts {
  /** Nothing that matches these filters is missing. */
  except?: string[]
}

export type RecordedEvent = Exclude<Facts, { type: 'message' | 'packet' }> | UnnamedDrop | DropCount
