import type { Access, Identity, Permits } from '../auth/access.js'
import type { Broker } from './broker.js'
import type { Connection } from './connection.js'
import type { DeadLetterQueue } from './dead-letters/dead-letters.js'
import type { DeadLetterReason } from './dead-letters/model.js'
import { type Ending, ending } from './endings.js'
import type { SessionEnd } from './events.js'
import { NO_PERMITS, type SavedSession, Session, sameUser, sessionCost } from './session.js'
import { SessionCleanup } from './session-cleanup.js'
import { Timer } from './timers.js'
import type { Steps } from './turn.js'

const USER_GONE = 'its user is no longer in the config'
const MAX_KEY = 0x7fffffff
/** A session may come back with a will of this size however short memory is, or its backlog could not drain. */
const SMALL_WILL_BYTES = 512

/** Set if hubctl ends the session by its own policy, and not because a client or an operator asked. */
function deadLetterReason(session: Session, why: SessionEnd): DeadLetterReason | undefined {
  if (why === 'expired') return session.expiryChosen ? undefined : why
  return why === 'abandoned' || why === 'owner-left' || why === 'id-collision' ? why : undefined
}

/** Every session, from its first CONNECT to its end. */
export class Sessions {
  online = 0
  /** Those of bridges, mirrors included. */
  readonly ofBridges = new Set<Session>()
  private readonly byClientId = new Map<string, Session>()
  private readonly deadLetterQueues = new Map<string, Session>()
  private readonly stored = new Map<number, Session>()
  private lastKey = 0

  readonly cleanup: SessionCleanup

  constructor(private readonly broker: Broker) {
    this.cleanup = new SessionCleanup(broker)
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

  /** All that this node owns: the clients' sessions, and the dead-letter queues, which are not among those. */
  owned(): Session[] {
    return [...this, ...this.deadLetterQueues.values()]
  }

  /** Those that stand in for sessions of other nodes. They are not among the others. */
  mirrors(): Session[] {
    return [...this.stored.values()].filter(({ mirror }) => mirror)
  }

  /** Why that user may not have the client id. */
  checkOwner(clientId: string, identity: Identity): Ending | undefined {
    const old = this.get(clientId)
    if (old === undefined || old.permits === NO_PERMITS || sameUser(old.identity, identity)) return undefined
    return ending('client-id-owned', `its client id has a session of ${old.identity.username ?? 'an anonymous client'}`)
  }

  /** Why a session that lasts so long, or its will, cannot be kept. */
  checkRoom(clientId: string, identity: Identity, expiry: number, willBytes: number): Ending | undefined {
    const { storeFailure } = this.broker.quota
    const { failure } = this.broker.journal
    const stored = this.get(clientId)?.stored
    if (failure !== undefined && (willBytes > 0 || stored))
      return ending('store-failing', `its session or will cannot be stored: ${failure}`)
    if (expiry === 0 && !stored) return undefined
    const growth = (stored ? 0 : sessionCost(clientId, identity)) + (willBytes > SMALL_WILL_BYTES ? willBytes : 0)
    if (growth > 0 && growth > this.broker.memory.sessions.room)
      return ending('state-limit', `there is no memory for ${stored ? 'its will' : 'another session'} (limits.state)`)
    if (stored) return undefined
    if (storeFailure !== undefined) return ending('store-failing', `no new session can be stored: ${storeFailure}`)
    const { sessions: limit } = this.broker.config.limits
    return this.stored.size - this.deadLetterQueues.size < limit
      ? undefined
      : ending('session-limit', `${limit} sessions are stored (limits.sessions)`)
  }

  /** Takes the session over, or starts one. `written`: CONNACK has to wait for the store. */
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
    if (old && !sameUser(old.identity, identity)) this.end(old, 'owner-left')
    else if (old && cleanStart) this.end(old, 'clean-start')
    const resumed = old !== undefined && !old.ended
    const session = resumed
      ? old
      : this.create({ clientId, identity, bridge, createdAt: this.broker.turn.wall }, expiry > 0)
    this.broker.wills.cancel(session) // [MQTT-3.1.3-9]
    this.broker.timers.clear(session.timer)
    session.identity = identity
    session.expiry = expiry
    session.expiryChosen = connection.sender.v5 || this.broker.config.sessions.expiryChosen
    session.offlineSince = undefined
    // Until a long list has been gone through, each message is checked.
    for (const subscription of session.subscriptions.values()) subscription.guarded ||= !subscription.trusted
    this.broker.turn.inSlices(this.setPermits(session, permits))
    this.save(session)
    if (!resumed) this.broker.events.sessionCreated.emit(session)
    return { session, resumed, written: session.stored || old?.stored === true }
  }

  /** Starts delivery, after CONNACK. */
  attach(session: Session, connection: Connection, resumed: boolean): void {
    const { sender } = connection
    const { retryInterval } = this.broker.config.sessions
    this.setConnection(session, connection)
    // MQTT 5.0 forbids a resend while connected. [MQTT-4.4.0-1]
    if (retryInterval !== undefined && !sender.v5) {
      sender.retries = true
      this.resendEvery(session, retryInterval)
    }
    this.broker.events.connected.emit(connection, session, resumed)
    session.courier.nudge()
  }

  detach(session: Session, connection: Connection, end: Ending): void {
    const { events, wills, turn, timers, ageing } = this.broker
    const { courier } = session
    events.disconnected.emit(connection, session, end)
    this.setConnection(session, undefined)
    timers.clear(session.timer)
    session.offlineSince = turn.wall
    if (session.expiry === 0) return this.end(session, 'disconnected', end.why)
    courier.requeue(0)
    courier.window.release()
    if (courier.queue.looseBytes > 0) ageing.sweep(courier)
    this.save(session)
    this.startExpiry(session)
    wills.release(session, end.why)
  }

  /** Closes its connection, if it has one, publishes its will, and forgets it. */
  end(session: Session, why: SessionEnd, willWhy = `its session ended (${why})`): void {
    const { events, wills, turn } = this.broker
    turn.begin()
    session.connection?.close(ending('kicked', 'an operator deleted its session'))
    if (session.ended) return
    session.ended = true
    session.courier.requeue(0)
    const reason = deadLetterReason(session, why)
    if (reason !== undefined) this.keepBacklog(session, reason)
    this.forget(session)
    this.cleanup.start(session)
    wills.fire(session, willWhy)
    if (!session.mirror) events.sessionEnded.emit(session, why)
  }

  /** Forgets an offline session that lives on elsewhere: no will, no event, and its messages are not lost. */
  discard(session: Session): void {
    if (session.ended) return
    session.ended = true
    for (const requested of session.subscriptions.keys()) this.broker.subscriptions.remove(session, requested)
    this.broker.wills.cancel(session)
    session.courier.requeue(0)
    this.forget(session)
    for (const slot of session.courier.queue) session.courier.forget(slot)
  }

  /** A stored session that starts offline: a mirror, or one that comes from another node. `key`: of one that it replaces. */
  adopt(saved: SavedSession, key?: number): Session {
    const session = key === undefined ? this.create(saved, true) : this.add(new Session(this.broker, key, saved))
    this.wake(session)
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

  restore(key: number, row: Buffer): void {
    this.lastKey = key
    this.wake(this.add(new Session(this.broker, key, JSON.parse(row.toString()))))
  }

  /** Keeps new sessions from taking a key that slots without a session still have. */
  skipKey(key: number): void {
    this.lastKey = Math.max(this.lastKey, key)
  }

  save(session: Session): void {
    if (session.stored) this.broker.journal.put('sessions', session.key, session)
  }

  setOnline(session: Session, online: boolean): void {
    session.online = online
    if (session.parked) return
    for (const subscription of session.subscriptions.values()) subscription.sharedGroup?.update(subscription)
  }

  /** Applies the broker's new access rules, and closes the connections that they no longer let in. */
  *review(previous: Access): Steps {
    const { access } = this.broker
    const revoked: [Connection, string][] = []
    for (const session of [...this, ...this.mirrors()]) {
      const { identity, connection, clientId } = session
      const permits = access.permitsOf(identity, clientId)
      if (connection !== undefined) {
        const why = permits ? access.revoked(identity, connection.peer, previous) : USER_GONE
        if (why !== undefined) revoked.push([connection, why])
      }
      yield* this.setPermits(session, permits ?? NO_PERMITS)
      yield
    }
    // Only now, so that their wills meet the new permits of every subscriber.
    for (const [connection, why] of revoked) {
      connection.close(ending('revoked', why))
      yield
    }
  }

  private create(saved: SavedSession, stored: boolean): Session {
    if (!stored) return this.add(new Session(this.broker, 0, saved))
    do this.lastKey = (this.lastKey % MAX_KEY) + 1
    while (this.stored.has(this.lastKey))
    return this.add(new Session(this.broker, this.lastKey, saved))
  }

  private add(session: Session): Session {
    if (session.deadLetters !== undefined) {
      this.deadLetterQueues.set(session.clientId, session)
      this.broker.deadLetters.register(session as DeadLetterQueue)
    } else if (!session.mirror) this.byClientId.set(session.clientId, session)
    if (session.stored) this.stored.set(session.key, session)
    session.account.bytes += session.cost
    if (session.bridge !== undefined) this.ofBridges.add(session)
    return session
  }

  private wake(session: Session): void {
    session.permits = this.broker.access.permitsOf(session.identity, session.clientId) ?? NO_PERMITS
    if (session.mirror) return
    if (session.offlineSince === undefined) {
      session.offlineSince = this.broker.turn.wall
      this.save(session)
    }
    this.startExpiry(session)
  }

  private *setPermits(session: Session, permits: Permits): Steps {
    session.permits = permits
    for (const subscription of session.subscriptions.values()) {
      if (session.permits !== permits) return
      subscription.checkPermits(this.broker.hooks.grantors)
      yield
    }
  }

  private setConnection(session: Session, connection: Connection | undefined): void {
    session.connection = connection
    session.courier.outlet = connection?.sender
    this.online += connection === undefined ? -1 : 1
    this.setOnline(session, connection !== undefined)
  }

  private startExpiry(session: Session): void {
    const { turn, timers } = this.broker
    const left = session.expiry - Math.max(0, turn.wall - (session.offlineSince ?? turn.wall))
    if (Number.isFinite(left))
      session.timer = timers.set(new Timer(() => this.end(session, 'expired')), turn.now + left)
  }

  private resendEvery(session: Session, interval: number): void {
    const { turn, timers } = this.broker
    const timer: Timer = new Timer(() => {
      if (session.connection?.sender.backlog === 0) session.courier.requeue(interval)
      timers.set(timer, turn.now + interval / 4)
    })
    session.timer = timers.set(timer, turn.now + interval)
  }

  /** Shared messages go to other members of their groups, and the rest to the dead letters. */
  private keepBacklog(session: Session, reason: DeadLetterReason): void {
    const { subscriptions, deadLetters, pump } = this.broker
    const { courier } = session
    for (const subscription of session.subscriptions.values()) pump.stopReplay(subscription)
    if ([...session.subscriptions.values()].some(({ group }) => group !== undefined))
      for (const slot of courier.queue) subscriptions.handOn(slot, courier)
    deadLetters.takeBacklog(session, session.subscriptionOptions, reason)
  }

  private forget(session: Session): void {
    const { journal, timers, ageing } = this.broker
    const { courier } = session
    timers.clear(session.timer)
    ageing.forget(courier)
    courier.outlet = undefined
    courier.window.release(true)
    session.unreleased.clear()
    session.account.bytes -= session.cost
    this.ofBridges.delete(session)
    if (session.deadLetters !== undefined) {
      this.deadLetterQueues.delete(session.clientId)
      this.broker.deadLetters.unregister(session as DeadLetterQueue)
    } else if (!session.mirror) this.byClientId.delete(session.clientId)
    // A dead-letter queue may have taken its key.
    if (this.stored.get(session.key) !== session) return
    this.stored.delete(session.key)
    journal.remove('sessions', session.key)
  }
}
