import type { Verdict } from '../../../auth/access.js'
import type { Frame } from '../../../mqtt/frame.js'
import { SUBACK, UNSUBACK } from '../../../mqtt/packet.js'
import { Reason } from '../../../mqtt/reasons.js'
import { type FilterEntry, FilterReader } from '../../../mqtt/subscribe.js'
import { parseRequestedFilter } from '../../../topics/filter.js'
import type { Events } from '../../events.js'
import type { Counters } from '../../model/counters.js'
import { ending } from '../../model/endings.js'
import type { ClusterPort } from '../../ports/cluster.js'
import type { Hooks, SubscribeRequest } from '../../ports/hooks.js'
import type { MemoryBudget } from '../../runtime/memory-budget.js'
import type { Turn } from '../../runtime/turn.js'
import type { Quota } from '../../session/quota.js'
import type { Session } from '../../session/session.js'
import type { Subscriptions } from '../../subscription/subscriptions.js'
import type { Connection } from '../connection.js'

/** What a filter counts for in a turn's work, where a delivery counts one. */
const FILTER_COST = 100
/** A longer list is handled in parts of this size, with other clients' packets in between. */
const FILTERS_PER_TURN = 512
const FILTER_BYTES_PER_TURN = 32 * 1024

export interface SubscribeContext {
  readonly cluster: ClusterPort
  readonly counters: Counters
  readonly events: Pick<Events, 'subscribeRefused'>
  readonly hooks: Pick<Hooks, 'subscribe' | 'unsubscribe'>
  readonly memory: MemoryBudget
  readonly quota: Pick<Quota, 'refusalToSubscribe'>
  readonly subscriptions: Pick<Subscriptions, 'subscribe' | 'unsubscribe'>
  readonly turn: Turn
}

/** Handles some of a packet's filters, now or after a hook, and passes on their reason codes. */
type HandleFilters = (entries: FilterEntry[], then: (codes: number[]) => void) => void

export function onSubscribe(context: SubscribeContext, connection: Connection, session: Session, frame: Frame): void {
  handleInParts(context, connection, session, frame, SUBACK, (entries, then) => {
    const requests = entries.map((entry) => requestOf(entry, session, connection.bridgeMode))
    const answer = (): void => then(requests.map((request) => grant(context, connection, session, request)))
    const { subscribe } = context.hooks
    if (subscribe === undefined) answer()
    else connection.suspend(subscribe(session, requests), answer)
  })
}

export function onUnsubscribe(context: SubscribeContext, connection: Connection, session: Session, frame: Frame): void {
  const { subscriptions, hooks } = context
  const remove = (filter: string | undefined): number => {
    if (filter === undefined) return Reason.implementationSpecific
    return subscriptions.unsubscribe(session, filter) ? Reason.success : Reason.noSubscriptionExisted
  }
  handleInParts(context, connection, session, frame, UNSUBACK, (entries, then) => {
    const filters = entries.map(({ requested }) => requested)
    if (hooks.unsubscribe === undefined) then(filters.map(remove))
    else connection.suspend(hooks.unsubscribe(session, filters), (reviewed) => then(reviewed.map(remove)))
  })
}

function handleInParts(
  context: SubscribeContext,
  connection: Connection,
  session: Session,
  frame: Frame,
  ackType: number,
  handle: HandleFilters,
): void {
  const { writer } = connection
  const reader = new FilterReader(frame, writer.version)
  const take = (): FilterEntry[] => reader.take(FILTERS_PER_TURN, FILTER_BYTES_PER_TURN)
  const first = take()
  // Memory held across turns: the packet, and a reason code for each of its filters.
  const held = reader.done ? 0 : 4 * (frame.end - frame.start)
  if (held > 0) {
    if (context.memory.connections.room < held)
      return connection.close(ending('state-limit', 'there is no memory for so long a list of filters (limits.state)'))
    reader.keep()
    connection.charge(held)
  }
  const granted: number[] = []
  const next = (codes: number[]): void => {
    granted.push(...codes)
    context.turn.spent += FILTER_COST * codes.length
    if (!reader.done) return connection.suspend(Promise.resolve(), () => handle(take(), next))
    connection.charge(-held)
    const reply = (): void => writer.filterAck(ackType, reader.packetId, granted)
    if (session.stored) writer.holdForCommit()
    const { peers } = context.cluster
    if (peers === undefined) reply()
    else connection.suspend(peers.caughtUp(session.stored), reply)
  }
  handle(first, next)
}

function requestOf(entry: FilterEntry, session: Session, bridgeMode: boolean): SubscribeRequest {
  const { requested, qos, retainHandling, identifier } = entry
  const parsed = parseRequestedFilter(requested)
  const invalid = typeof parsed === 'string'
  return {
    requested,
    qos,
    // No Local has no meaning on a shared subscription.
    noLocal: bridgeMode ? !invalid && parsed.group === undefined : entry.noLocal,
    retainAsPublished: bridgeMode || entry.retainAsPublished,
    retainHandling,
    identifier,
    verdict: invalid ? { allowed: false, why: parsed } : session.permits.judgeFilter(parsed.filter),
  }
}

/** Returns the filter's code in SUBACK. */
function grant(context: SubscribeContext, { writer }: Connection, session: Session, request: SubscribeRequest): number {
  const refuse = (verdict: Verdict, reason: number): number => {
    context.counters[reason === Reason.quotaExceeded ? 'subscriptionsOverLimit' : 'subscriptionsDenied']++
    context.events.subscribeRefused.emit(session, request.requested, verdict, reason)
    return writer.v5 ? reason : Reason.unspecified
  }
  const parsed = parseRequestedFilter(request.requested)
  if (typeof parsed === 'string') return refuse({ allowed: false, why: `the filter ${parsed}` }, Reason.filterInvalid)
  if (!request.verdict.allowed) return refuse(request.verdict, Reason.notAuthorized)
  const why = context.quota.refusalToSubscribe(session, request.requested, parsed)
  if (why !== undefined) return refuse({ allowed: false, why }, Reason.quotaExceeded)
  context.subscriptions.subscribe(session, request, parsed)
  return request.qos
}
