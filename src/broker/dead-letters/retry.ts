import { DEFAULT_SESSION_EXPIRY } from '../../config/config.js'
import { covers, parseRequestedFilter, type RequestedFilter } from '../../topics/filter.js'
import { inOrder, QueueCursor } from '../backlog/queue-cursor.js'
import type { Broker } from '../broker.js'
import type { Message } from '../message.js'
import { type Session, sameUser } from '../session.js'
import type { Tag } from '../subscription.js'
import type { DeadLetterQueue } from './dead-letters.js'
import type { DeadLetterInfo } from './model.js'

/** Retain Handling: none for this subscription. */
const NO_RETAINED = 2

/** Why letters stay where they are. */
const OBSTACLES = {
  retained:
    'they are retained messages, which were owed to no session: export and replay them to replace the current ones',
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
  /** The session had ended, and is back with its subscriptions. */
  revived?: true
  /** How many stay, by why. */
  kept: Record<string, number>
}

type Parts = Pick<
  Broker,
  'access' | 'backlog' | 'deadLetters' | 'events' | 'priorityOf' | 'router' | 'sessions' | 'subscriptions' | 'turn'
>

/** The session that letters go back to. A bridge is known by its name, because its client id changes with a join. */
export function sessionOf(
  { sessions }: Pick<Parts, 'sessions'>,
  { clientId, bridge }: Pick<DeadLetterInfo, 'clientId' | 'bridge'>,
): Session | undefined {
  const session = sessions.get(clientId)
  if (bridge === undefined || session?.bridge === bridge) return session
  return [...sessions].find((other) => other.bridge === bridge)
}

/** Gives one recipient's letters back to its session, in order, as far as today's config lets that session have them. */
export class Retry {
  readonly outcome: RetryOutcome
  private readonly recipient: DeadLetterInfo
  private session: Session | undefined = undefined

  constructor(
    private readonly parts: Parts,
    private readonly queues: DeadLetterQueue[],
  ) {
    this.recipient = queues[0].deadLetters
    this.outcome = { clientId: this.recipient.clientId, retried: 0, kept: {} }
  }

  /** Brings the session back if it has ended, and its user may still log in. In a cluster, hold its client id. */
  revive(): void {
    const { access, sessions, subscriptions, events, turn } = this.parts
    const { clientId, bridge } = this.recipient
    const queue = this.queues.findLast(
      ({ deadLetters, identity }) => deadLetters.subscriptions && access.permitsOf(identity, clientId),
    )
    if (queue === undefined || bridge !== undefined || sessions.get(clientId) !== undefined) return
    const refusal = sessions.checkRoom(clientId, queue.identity, DEFAULT_SESSION_EXPIRY, 0)
    if (refusal !== undefined) return
    // With the default expiry, the letters come back here if the client never does.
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
    this.session = sessionOf(this.parts, this.recipient)
    const open: QueueCursor[] = []
    for (const queue of this.queues) {
      const obstacle = this.obstacle(queue)
      if (obstacle === undefined) open.push(new QueueCursor(this.parts, queue))
      else this.keep(obstacle, queue.courier.queue.length)
    }
    for (const next of inOrder(open)) yield next instanceof Promise ? next : this.giveBack(next, open.length > 1)
    for (const queue of this.queues) this.parts.deadLetters.closeIfEmpty(queue)
  }

  private obstacle(queue: Session): string | undefined {
    const { session } = this
    const { clientId, bridge } = this.recipient
    if (queue.deadLetters?.reason === 'retained-collision') return OBSTACLES.retained
    if (session === undefined || session.ended) {
      if (bridge !== undefined) return OBSTACLES.noBridge
      return this.parts.access.permitsOf(queue.identity, clientId) ? OBSTACLES.noSession : OBSTACLES.noUser
    }
    if (!sameUser(session.identity, queue.identity)) return OBSTACLES.otherUser
    if (!session.stored) return OBSTACLES.clean
    return session.parked || queue.parked ? OBSTACLES.moving : undefined
  }

  /**
   * The letter leaves its queue in the commit that gives it to the session, so a crash leaves it in one place. A restart
   * orders a queue by its place in the log, so letters that are `merged` from several queues are written again.
   */
  private giveBack({ session: queue, slot: letter, message }: QueueCursor, merged: boolean): undefined {
    const { backlog } = this.parts
    const { slots } = backlog
    const obstacle = this.obstacle(queue)
    if (obstacle !== undefined) return this.keep(obstacle, 1)
    const session = this.session as Session
    const tag = tagOf(session, message)
    if (tag?.trusted !== true && !session.permits.mayReceive(message.topic)) return this.keep(OBSTACLES.notPermitted, 1)
    const slot = merged ? backlog.add(message, true) : letter
    queue.courier.queue.remove(letter)
    slots.address(slot, session.key, slots.qos(letter), slots.retain(letter), tag)
    slots.markPriority(slot, this.parts.priorityOf(message.topic))
    backlog.touch(slot)
    session.courier.adopt(slot)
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
function tagOf({ subscriptions }: Session, { topic }: Message): Tag | undefined {
  for (const { tag, filter, guarded } of subscriptions.values()) {
    if (tag === undefined || !covers(filter, topic.toString())) continue
    return { identifiers: tag.identifiers, trusted: (tag.trusted && !guarded) || undefined }
  }
  return undefined
}
