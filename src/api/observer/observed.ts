import type { Findings } from '../../observe/doctor/findings.js'
import type { Alarm } from '../../observe/monitoring/alarms.js'
import type { Observer } from '../../observe/observer/observer.js'
import type { Picture } from '../../observe/observer/picture.js'
import type { PayloadContext } from '../../observe/payloads/payload-context.js'
import type { EventSource } from '../../observe/source/event-source.js'
import type { ListenerStatus } from '../../transport/listener.js'
import type { SavedState } from './saved-state.js'

/** A source of events other than a running broker, with what its operations need. */
export interface Observed {
  readonly source: EventSource
  readonly payloads: PayloadContext
  /** A recording's picture is made when it is first asked for. */
  picture(): Picture | Promise<Picture>
  /** For a recording: when it starts and ends. */
  readonly startsAt?: number
  readonly endsAt?: number
  /** For a bundle: what the broker answered as it was made. */
  readonly saved?: SavedState
  /** The rest is for a source that runs. */
  readonly startedAt?: number
  readonly dataFolder?: string
  listeners?(): ListenerStatus[]
  alarms?(): Alarm[]
  /** Adds findings that no event shows. */
  check?(findings: Findings): void | Promise<void>
}

/** A source that runs in this process, from now on. */
export const observedLive = (observer: Observer): Observed => ({
  source: observer,
  payloads: observer.payloads,
  picture: () => observer.picture,
  startedAt: Date.now(),
})

/** What the operations that read the picture are handed. */
export interface PictureContext {
  observed: Observed
  picture: Picture
  saved: SavedState | undefined
  /** On the wall clock. For a recording, when it ends. */
  now: number
}
