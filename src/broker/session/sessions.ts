import type { Access, Identity, Permits } from '../../auth/access.js'
import type { Connection } from '../connection/connection.js'
import type { DeadLetterQueue, DeadLetters } from '../dead-letters/dead-letters.js'
import type { Events } from '../events.js'
import type { DeadLetterReason } from '../model/dead-letter.js'
import { type Ending, ending, type SessionEnd } from '../model/endings.js'
import type { RemoteSession, SavedSession } from '../model/saved-session.js'
import type { Hooks } from '../ports/hooks.js'
import type { DropReporter } from '../routing/drop-reporter.js'
import { Timer, type Timers } from '../runtime/timers.js'
import type { Steps } from '../runtime/turn.js'
import type { Subscriptions } from '../subscription/subscriptions.js'
import type { MessageExpiry } from './message-expiry.js'
import type { QueueDrainer } from './queue-drainer.js'
import type { Quota } from './quota.js'
import { mayResume, NO_PERMITS, Session, type SessionContext, sessionCost, whyRevoked } from './session.js'
import { SessionCleanup } from './session-cleanup.js'
import type { Wills } from './wills.js'

const MAX_KEY = 0x7fffffff
/** A will up to this size is accepted however short memory is. Otherwise its client could not reconnect to drain a backlog. */
const SMALL_WILL_BYTES = 512

/** Set if hubctl ends the session by its own policy, and not because a client or an operator asked. */
function deadLetterReason(session: Session, why: SessionEnd): DeadLetterReason | undefined {
  if (why === 'expired') return session.expiryChosen ? undefined : why
  return why === 'abandoned' || why === 'owner-left' || why === 'id-collision' ? why : undefined
}

export interface SessionsContext extends SessionContext {
  readonly access: Access
  readonly messageExpiry: MessageExpiry
  readonly deadLetters: DeadLetters
  readonly drops: DropReporter
  readonly events: Events
  readonly hooks: Pick<Hooks, 'grantors'>
  readonly drainer: QueueDrainer
  readonly quota: Quota
  readonly subscriptions: Pick<Subscriptions, 'handOn' | 'remove' | 'unsubscribe'>
  readonly timers: Timers
  readonly wills: Pick<Wills, 'cancel' | 'fire' | 'release'>
}

/** Every session, from its first CONNECT to its end. */
export class Sessions {
  private onlineCount = 0
  /** The sessions of bridges, mirrors included. */
  readonly ofBridges = new Set<Session>()
  private readonly byClientId = new Map<string, Session>()
  private readonly deadLetterQueues = new Map<string, Session>()
  private readonly stored = new Map<number, Session>()
  private lastKey = 0

  readonly cleanup: SessionCleanup

  constructor(private readonly context: SessionsContext) {
    this.cleanup = new SessionCleanup(context)
  }

  get online(): number {
    return this.onlineCount
  }

  get size(): number {
    return this.byClientId.size
  }

  /** Also finds a dead-letter queue by its id. */
  get(clientId: string): Session | undefined {
    return this.byClientId.get(clientId) ?? this.deadLetterQueues.get(clientId)
  }

  byKey(key: number): Session | undefined {
    return this.stored.get(key)
  }

  [Symbol.iterator](): IterableIterator<Session> {
    return this.byClientId.values()
  }

  /** The clients' sessions and the dead-letter queues. Iterating over `Sessions` gives only the former. */
  owned(): Session[] {
    return [...this, ...this.deadLetterQueues.values()]
  }

  /** The stand-ins for sessions on other nodes. Neither iteration nor `owned` includes them. */
  mirrors(): Session[] {
    return [...this.stored.values()].filter(({ mirror }) => mirror)
  }

  /** Why that user may not have the client id. */
  checkOwner(clientId: string, identity: Identity): Ending | undefined {
    const old = this.get(clientId)
    if (old === undefined || old.permits === NO_PERMITS || mayResume(old.identity, identity)) return undefined
    if (this.context.config.access.ownedClientId === 'take-over' && old.identity.kind !== 'trusted' && !old.deadLetters)
      return undefined
    return ending('client-id-owned', `its client id has a session of ${old.identity.username ?? 'an anonymous client'}`)
  }

  /** Why a session with that expiry, or its will, cannot be stored. */
  checkRoom(clientId: string, identity: Identity, expiry: number, willBytes: number): Ending | undefined {
    const { storeFailure } = this.context.quota
    const { failure } = this.context.journal
    const stored = this.get(clientId)?.stored
    if (failure !== undefined && (willBytes > 0 || stored))
      return ending('store-failing', `its session or will cannot be stored: ${failure}`)
    if (expiry === 0 && !stored) return undefined
    const growth = (stored ? 0 : sessionCost(clientId, identity)) + (willBytes > SMALL_WILL_BYTES ? willBytes : 0)
    if (growth > 0 && growth > this.context.memory.sessions.room)
      return ending('state-limit', `there is no memory for ${stored ? 'its will' : 'another session'} (limits.state)`)
    if (stored) return undefined
    if (storeFailure !== undefined) return ending('store-failing', `no new session can be stored: ${storeFailure}`)
    const { sessions: limit } = this.context.config.limits
    return this.stored.size - this.deadLetterQueues.size < limit
      ? undefined
      : ending('session-limit', `${limit} sessions are stored (limits.sessions)`)
  }

  /** Resumes the client id's session, or creates one. `written` is true if CONNACK has to wait for a commit. */
  claim(
    connection: Connection,
    identity: Identity,
    permits: Permits,
    expiry: number,
  ): { session: Session; resumed: boolean; written: boolean } {
    const { clientId = '', cleanStart, bridge, origin } = connection
    const old = this.get(clientId)
    // [MQTT-3.1.4-3]
    old?.connection?.close(ending('taken-over', `another connection took its client id, from ${origin.address}`))
    // [MQTT-3.1.2-4]
    if (old && !mayResume(old.identity, identity)) this.end(old, 'owner-left')
    else if (old && cleanStart) this.end(old, 'clean-start')
    const resumed = old !== undefined && !old.ended
    const session = resumed
      ? old
      : this.create({ clientId, identity, bridge, createdAt: this.context.turn.wall }, expiry > 0)
    this.context.wills.cancel(session) // [MQTT-3.1.3-9]
    this.context.timers.clear(session.timer)
    session.identity = identity
    session.expiry = expiry
    session.expiryChosen = connection.writer.v5 || this.context.config.sessions.expiryChosen
    session.offlineSince = undefined
    // `setPermits` may take several turns. Until it reaches a subscription, check each of its messages.
    for (const subscription of session.subscriptions.values()) subscription.guarded ||= !subscription.trusted
    this.context.turn.inSlices(this.setPermits(session, permits))
    this.save(session)
    if (!resumed) this.context.events.sessionCreated.emit(session)
    return { session, resumed, written: session.stored || old?.stored === true }
  }

  /** Starts delivery, after CONNACK. */
  attach(session: Session, connection: Connection, resumed: boolean): void {
    const { writer } = connection
    const { retryInterval } = this.context.config.sessions
    this.setConnection(session, connection)
    // MQTT 5.0 forbids a resend while connected. [MQTT-4.4.0-1]
    if (retryInterval !== undefined && !writer.v5) {
      writer.retries = true
      this.resendEvery(session, retryInterval)
    }
    this.context.events.connected.emit(connection, session, resumed)
    session.deliveryQueue.scheduleDrain()
  }

  detach(session: Session, connection: Connection, end: Ending): void {
    const { events, wills, turn, timers, messageExpiry } = this.context
    const { deliveryQueue } = session
    events.disconnected.emit(connection, session, end)
    this.setConnection(session, undefined)
    timers.clear(session.timer)
    session.offlineSince = turn.wall
    if (session.expiry === 0) return this.end(session, 'disconnected', end.why)
    deliveryQueue.requeue(0)
    deliveryQueue.inflight.release()
    if (deliveryQueue.queued.memoryBytes > 0) messageExpiry.sweep(deliveryQueue)
    this.save(session)
    this.startExpiry(session)
    wills.release(session, end.why)
  }

  /** Closes its connection, if it has one, publishes its will, and forgets it. */
  end(session: Session, why: SessionEnd, willWhy = `its session ended (${why})`): void {
    const { events, wills } = this.context
    session.connection?.close(ending('kicked', 'an operator deleted its session'))
    if (session.ended) return
    session.ended = true
    session.deliveryQueue.requeue(0)
    const reason = deadLetterReason(session, why)
    if (reason !== undefined) this.keepBacklog(session, reason)
    this.forget(session)
    this.cleanup.start(session)
    wills.fire(session, willWhy)
    if (!session.mirror) events.sessionEnded.emit(session, why)
  }

  /** Removes an offline session that has moved elsewhere: it publishes no will, emits no event and reports no drops. */
  discard(session: Session): void {
    if (session.ended) return
    session.ended = true
    for (const requested of session.subscriptions.keys()) this.context.subscriptions.remove(session, requested)
    this.context.wills.cancel(session)
    session.deliveryQueue.requeue(0)
    this.forget(session)
    for (const slot of session.deliveryQueue.queued) session.deliveryQueue.forget(slot)
  }

  /** Adds a stored, offline session: a mirror, or one from another node. Pass `key` to take over another session's key. */
  adopt(saved: SavedSession, key?: number): Session {
    const session = key === undefined ? this.create(saved, true) : this.add(new Session(this.context, key, saved))
    this.startOffline(session)
    this.save(session)
    return session
  }

  /** Gives an offline session a client id that is free. */
  rename(session: Session, clientId: string): void {
    this.byClientId.delete(session.clientId)
    session.clientId = clientId
    this.byClientId.set(clientId, session)
    this.save(session)
  }

  /** Records what a bridge knows of its session at the other broker. */
  setRemote(session: Session, remote: RemoteSession): void {
    session.remote = remote
    if (!session.ended) this.save(session)
  }

  /** While a bridge runs on this node, its session is not handed to another node, even between links. */
  setBridgeRunsHere(session: Session, runsHere: boolean): void {
    session.bridgeRunsHere = runsHere
  }

  restore(key: number, row: Buffer): void {
    this.lastKey = key
    this.startOffline(this.add(new Session(this.context, key, JSON.parse(row.toString()))))
  }

  /** Keeps new sessions from taking a key that orphaned slots still use. */
  skipKey(key: number): void {
    this.lastKey = Math.max(this.lastKey, key)
  }

  save(session: Session): void {
    if (session.stored) this.context.journal.put('sessions', session.key, session)
  }

  setOnline(session: Session, online: boolean): void {
    session.online = online
    if (session.parked) return
    for (const subscription of session.subscriptions.values()) subscription.sharedGroup?.update(subscription)
  }

  /** Applies the broker's access rules again, and closes the connections that they no longer let in. */
  *review(previous: Access, concerns: (session: Session) => boolean = () => true): Steps {
    const revoked: [Connection, Ending][] = []
    for (const session of [...this, ...this.mirrors()]) {
      yield
      if (!concerns(session)) continue
      // Read for each session, because a reload may come between two slices.
      const { access, turn } = this.context
      const { identity, connection, clientId } = session
      const permits = access.permitsOf(identity, clientId)
      if (connection !== undefined) {
        const ban = connection.banBy(access, turn.wall)
        const why = whyRevoked(access, previous, session, connection.peer)
        const end = ban ?? (why === undefined ? undefined : ending('revoked', why))
        if (end !== undefined) revoked.push([connection, end])
      }
      yield* this.setPermits(session, permits ?? NO_PERMITS)
    }
    // Close last, so that their wills are routed under every subscriber's new permits.
    for (const [connection, end] of revoked) {
      connection.close(end)
      yield
    }
  }

  private create(saved: SavedSession, stored: boolean): Session {
    if (!stored) return this.add(new Session(this.context, 0, saved))
    do this.lastKey = (this.lastKey % MAX_KEY) + 1
    while (this.stored.has(this.lastKey))
    return this.add(new Session(this.context, this.lastKey, saved))
  }

  private add(session: Session): Session {
    if (session.deadLetters !== undefined) {
      this.deadLetterQueues.set(session.clientId, session)
      this.context.deadLetters.register(session as DeadLetterQueue)
    } else if (!session.mirror) this.byClientId.set(session.clientId, session)
    if (session.stored) this.stored.set(session.key, session)
    session.account.bytes += session.cost
    if (session.bridge !== undefined) this.ofBridges.add(session)
    return session
  }

  private startOffline(session: Session): void {
    session.permits = this.context.access.permitsOf(session.identity, session.clientId) ?? NO_PERMITS
    if (session.mirror) return
    if (session.offlineSince === undefined) {
      session.offlineSince = this.context.turn.wall
      this.save(session)
    }
    this.startExpiry(session)
  }

  private *setPermits(session: Session, permits: Permits): Steps {
    session.permits = permits
    for (const subscription of session.subscriptions.values()) {
      if (session.permits !== permits) return
      subscription.checkPermits(this.context.hooks.grantors)
      yield
    }
  }

  private setConnection(session: Session, connection: Connection | undefined): void {
    session.connection = connection
    if (connection === undefined) session.deliveryQueue.detach()
    else session.deliveryQueue.attach(connection.writer)
    this.onlineCount += connection === undefined ? -1 : 1
    this.setOnline(session, connection !== undefined)
  }

  private startExpiry(session: Session): void {
    const { turn, timers } = this.context
    const left = session.expiry - Math.max(0, turn.wall - (session.offlineSince ?? turn.wall))
    if (Number.isFinite(left))
      session.timer = timers.set(new Timer(() => this.end(session, 'expired')), turn.now + left)
  }

  private resendEvery(session: Session, interval: number): void {
    const { turn, timers } = this.context
    const timer: Timer = new Timer(() => {
      if (session.connection?.writer.backlog === 0) session.deliveryQueue.requeue(interval)
      timers.set(timer, turn.now + interval / 4)
    })
    session.timer = timers.set(timer, turn.now + interval)
  }

  /** Shared messages go to other members of their groups, and the rest to the dead letters. */
  private keepBacklog(session: Session, reason: DeadLetterReason): void {
    const { deadLetters, drainer, turn } = this.context
    for (const subscription of session.subscriptions.values()) drainer.stopReplay(subscription)
    if ([...session.subscriptions.values()].some(({ group }) => group !== undefined))
      turn.inSlices(this.handOnShared(session))
    deadLetters.takeBacklog(session, session.subscriptionOptions, reason)
  }

  /** After its first slice, the queue and the session's key belong to a dead-letter queue. */
  private *handOnShared({ key, deliveryQueue }: Session): Steps {
    for (const slot of deliveryQueue.queued.scan()) {
      const owner = this.byKey(key)
      if (owner === undefined || owner.parked) return
      this.context.subscriptions.handOn(slot, owner.deliveryQueue)
      yield
    }
    const owner = this.byKey(key)
    if (owner?.deadLetters !== undefined) this.context.deadLetters.closeIfEmpty(owner as DeadLetterQueue)
  }

  private forget(session: Session): void {
    const { journal, timers, messageExpiry } = this.context
    const { deliveryQueue } = session
    timers.clear(session.timer)
    messageExpiry.forget(deliveryQueue)
    deliveryQueue.detach()
    deliveryQueue.inflight.release(true)
    session.awaitingPubrel.clear()
    session.account.bytes -= session.cost
    this.ofBridges.delete(session)
    if (session.deadLetters !== undefined) {
      this.deadLetterQueues.delete(session.clientId)
      this.context.deadLetters.unregister(session as DeadLetterQueue)
    } else if (!session.mirror) this.byClientId.delete(session.clientId)
    // A dead-letter queue may have taken its key.
    if (this.stored.get(session.key) !== session) return
    this.stored.delete(session.key)
    journal.remove('sessions', session.key)
  }
}
