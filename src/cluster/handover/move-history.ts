import type { Broker, Session } from '../../broker/index.js'
import type { ClusterIdentity } from '../../broker/model/saved-session.js'

// While a session moves, two stores have it, and its claim decides which copy is valid. If NATS loses the claim,
// these marks show that one copy has nothing to add to the other, so its messages are not delivered twice.

const KEPT_MOVES = 3
/** The marks are written with each change of the session, so they are short. */
const ID_LENGTH = 10
/** The ranges of packet ids besides range 0. */
const ID_RANGES = 62
/** Less than it takes NATS to restart and a node to take another over. */
const ID_RANGE_MS = 5000

/** Marks the source's copy as it is parked. */
export function beginMove(broker: Broker, session: Session, uuid: string): void {
  const move = uuid.slice(-ID_LENGTH)
  broker.cluster.markMove(session, {
    parkedFor: move,
    moves: [...(session.passport?.moves ?? []), move].slice(-KEPT_MOVES),
  })
}

/** The target's copy gets its list of moves only once it has all the messages. */
export function setMoves(broker: Broker, session: Session, moves: string[] | undefined): void {
  broker.cluster.markMove(session, { moves })
}

/**
 * For a session of which NATS may have lost a later version. The client may hold QoS 2 packet ids from that version
 * until the two are merged, and would take a message with one of them for a duplicate. The clock picks the range,
 * because the lost version may have changed its own too.
 */
export function changeIdRange(broker: Broker, session: Session): void {
  const range = 1 + (Math.floor(broker.turn.wall / ID_RANGE_MS) % ID_RANGES)
  broker.cluster.markMove(session, { idRange: range === session.passport?.idRange ? 1 + (range % ID_RANGES) : range })
}

export function endMove(broker: Broker, session: Session): void {
  if (isParkedForMove(session)) broker.cluster.markMove(session, { parkedFor: undefined })
}

export const isParkedForMove = ({ passport }: Session): boolean => passport?.parkedFor !== undefined

/** Whether it is the target's copy, and lacks some of the messages. */
export const isPartialCopy = (session: Session): boolean =>
  isParkedForMove(session) && session.passport?.moves === undefined

export function addsNothing(copy: ClusterIdentity | undefined, to: ClusterIdentity | undefined): boolean {
  return copy?.parkedFor !== undefined && copy.uid === to?.uid && to.moves?.includes(copy.parkedFor) === true
}
