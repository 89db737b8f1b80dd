import type { DeniedTopics } from './denied-topics.js'
import type { Echoes } from './echoes.js'
import type { RateLimit } from './rate-limit.js'
import type { Suspect } from './suspect.js'
import type { Obstacle, Way } from './way.js'

export interface Counts {
  /** Taken by the other broker. */
  sent: number
  received: number
  /** In either direction. */
  dropped: number
  /** Could not leave, and were kept as dead letters. */
  deadLettered: number
}

/** What the two directions of a link share, and what outlasts it. */
export interface Crossing {
  out: Way
  in: Way
  counts: Counts
  suspect: Suspect
  denied: DeniedTopics
  rate: RateLimit
  /** Only on 3.1.1 without bridge mode. */
  echoes: Echoes | undefined
  /** Reports a message that does not cross. */
  drop(direction: 'out' | 'in', obstacle: Obstacle, topic: string | undefined): void
  /** Moves an outgoing message that awaits its ack to the dead letters. */
  deadLetter(packetId: number, obstacle: Obstacle, topic: string | undefined): void
  /** Messages cannot go out for now; with no reason, they can again. */
  held(why: string | undefined): void
}

const FIRST_DELAY_MS = 250
const LONGEST_DELAY_MS = 30_000

/** Doubles with each failure. The spread keeps a fleet from coming back in step. */
export const backOff = (failures: number): number =>
  Math.min(FIRST_DELAY_MS * 2 ** failures, LONGEST_DELAY_MS) * (1 - Math.random() / 4)
