import type { Access } from '../../auth/access.js'
import { DEFAULT_SESSION_EXPIRY } from '../../config/config.js'
import { covers, parseRequestedFilter, type RequestedFilter } from '../../topics/filter.js'
import type { Events } from '../events.js'
import type { DeadLetterInfo } from '../model/dead-letter.js'
import type { Message } from '../model/message.js'
import type { DeliveryOptions } from '../model/subscription-options.js'
import type { Backlog } from '../persistence/backlog/backlog.js'
import type { MessageIds } from '../runtime/message-ids.js'
import type { Turn } from '../runtime/turn.js'
import type { Priorities } from '../session/priorities.js'
import { inOrder, QueueCursor } from '../session/queue-cursor.js'
import { type Session, sameUser } from '../session/session.js'
import type { Sessions } from '../session/sessions.js'
import type { Subscriptions } from '../subscription/subscriptions.js'
import type { DeadLetterQueue, DeadLetters } from './dead-letters.js'

/** The Retain Handling value that sends no retained messages. */
const NO_RETAINED = 2

/** Why dead letters cannot be retried. */
const OBSTACLES = {
  retained:
    'they are retained messages, which belong to no session: export and replay them to replace the current ones',
  noSession: 'the client has no session: retry once it has connected with a persistent one',
  noBridge: 'the bridge is not in the config',
  clean: 'the client has a clean session, which would not keep them: retry once it has a persistent one',
  otherUser: 'another user has the client id now',
  noUser: 'their user is not in the config',
  notPermitted: 'their user has no permit for their topics',
  moving: 'the session is moving between nodes: retry again',
}

export interface RetryOutcome {
  clientId: string
  retried: number
  /** The session had ended, and was recreated with its subscriptions. */
  revived?: true
  /** How many dead letters were not retried, by reason. */
  kept: Record<string, number>
}

export interface RetryContext {
  readonly access: Access
  readonly backlog: Backlog
  readonly deadLetters: Pick<DeadLetters, 'closeIfEmpty'>
  readonly events: Pick<Events, 'sessionCreated'>
  readonly ids: MessageIds
  readonly priorities: Priorities
  readonly sessions: Sessions
  readonly subscriptions: Pick<Subscriptions, 'subscribe'>
  readonly turn: Turn
}

/** The session that letters go back to. A bridge is known by its name, because its client id changes with a join. */
export function sessionOf(
  { sessions }: Pick<RetryContext, 'sessions'>,
  { clientId, bridge }: Pick<DeadLetterInfo, 'clientId' | 'bridge'>,
): Session | undefined {
  const session = sessions.get(clientId)
  if (bridge === undefined || session?.bridge === bridge) return session
  return [...sessions].find((other) => other.bridge === bridge)
}

/** Returns one recipient's dead letters to its session, in order, as far as the current config permits. */
export class Retry {
  readonly outcome: RetryOutcome
  private readonly recipient: DeadLetterInfo
  private session: Session | undefined = undefined
  /** For a bridge: the requeued slots, in order. */
  private readonly requeued: number[] = []

  constructor(
    private readonly context: RetryContext,
    private readonly queues: DeadLetterQueue[],
  ) {
    this.recipient = queues[0].deadLetters
    this.outcome = { clientId: this.recipient.clientId, retried: 0, kept: {} }
  }

  /** Recreates the session if it has ended and its user may still log in. In a cluster, claim its client id first. */
  revive(): void {
    const { access, sessions, subscriptions, events, turn } = this.context
    const { clientId, bridge } = this.recipient
    const queue = this.queues.findLast(
      ({ deadLetters, identity }) => deadLetters.subscriptions && access.permitsOf(identity, clientId),
    )
    if (queue === undefined || bridge !== undefined || sessions.get(clientId) !== undefined) return
    const refusal = sessions.checkRoom(clientId, queue.identity, DEFAULT_SESSION_EXPIRY, 0)
    if (refusal !== undefined) return
    // With the default expiry, the messages become dead letters again if the client never returns.
    const session = sessions.adopt({
      clientId,
      identity: queue.identity,
      createdAt: turn.wall,
      expiry: DEFAULT_SESSION_EXPIRY,
    })
    events.sessionCreated.emit(session)
    for (const options of queue.deadLetters.subscriptions ?? []) {
      const filter = parseRequestedFilter(options.requested) as RequestedFilter
      subscriptions.subscribe(session, { ...options, retainHandling: NO_RETAINED }, filter)
    }
    this.outcome.revived = true
  }

  /** Take each step within a turn, and wait for any promise that it yields. */
  *steps(): Generator<Promise<void> | undefined> {
    this.session = sessionOf(this.context, this.recipient)
    const sentBefore = this.session?.deliveryQueue.sent
    const open: QueueCursor[] = []
    for (const queue of this.queues) {
      const obstacle = this.obstacle(queue)
      if (obstacle === undefined) open.push(new QueueCursor(this.context, queue))
      else this.keep(obstacle, queue.deliveryQueue.queued.length)
    }
    for (const next of inOrder(open)) yield next instanceof Promise ? next : this.requeue(next, open.length > 1)
    // Once a message has been sent, its slot may have been reused for a newer one.
    if (this.session !== undefined && this.session.deliveryQueue.sent === sentBefore) this.moveToFront(this.session)
    for (const queue of this.queues) this.context.deadLetters.closeIfEmpty(queue)
  }

  /** A bridge's dead letters are older than its backlog, and the other broker should end on the latest value. */
  private moveToFront({ deliveryQueue: { queued }, key, parked, ended }: Session): void {
    if (parked || ended) return
    const { slots } = this.context.backlog
    for (const slot of this.requeued.reverse()) {
      if (!slots.queued(slot) || slots.owner(slot) !== key) continue
      queued.remove(slot)
      queued.unshift(slot)
    }
  }

  private obstacle(queue: Session): string | undefined {
    const { session } = this
    const { clientId, bridge } = this.recipient
    if (queue.deadLetters?.reason === 'retained-collision') return OBSTACLES.retained
    if (session === undefined || session.ended) {
      if (bridge !== undefined) return OBSTACLES.noBridge
      return this.context.access.permitsOf(queue.identity, clientId) ? OBSTACLES.noSession : OBSTACLES.noUser
    }
    if (!sameUser(session.identity, queue.identity)) return OBSTACLES.otherUser
    if (!session.stored) return OBSTACLES.clean
    return session.parked || queue.parked ? OBSTACLES.moving : undefined
  }

  /**
   * One commit moves the letter from its queue to the session, so after a crash it is in exactly one of them. A restart
   * orders a queue by position in the log, so letters that are `merged` from several queues are written again.
   */
  private requeue({ session: queue, slot: letter, message }: QueueCursor, merged: boolean): undefined {
    const { backlog } = this.context
    const { slots } = backlog
    const obstacle = this.obstacle(queue)
    if (obstacle !== undefined) return this.keep(obstacle, 1)
    const session = this.session as Session
    const options = optionsFor(session, message)
    if (options?.trusted !== true && !session.permits.mayReceive(message.topic))
      return this.keep(OBSTACLES.notPermitted, 1)
    const slot = merged ? backlog.add(message, true) : letter
    queue.deliveryQueue.queued.remove(letter)
    slots.address(slot, session.key, slots.qos(letter), slots.retain(letter), options)
    slots.markPriority(slot, this.context.priorities.of(message.topic))
    backlog.touch(slot)
    session.deliveryQueue.adopt(slot)
    if (session.bridge !== undefined) this.requeued.push(slot)
    if (merged) backlog.free(letter)
    this.outcome.retried++
    return undefined
  }

  private keep(why: string, count: number): undefined {
    if (count > 0) this.outcome.kept[why] = (this.outcome.kept[why] ?? 0) + count
    return undefined
  }
}

/** From the subscriptions that the session has now, not those under which the message first came. */
function optionsFor({ subscriptions }: Session, { topic }: Message): DeliveryOptions | undefined {
  for (const { deliveryOptions, filter, guarded } of subscriptions.values()) {
    if (deliveryOptions === undefined || !covers(filter, topic.toString())) continue
    return { identifiers: deliveryOptions.identifiers, trusted: (deliveryOptions.trusted && !guarded) || undefined }
  }
  return undefined
}
