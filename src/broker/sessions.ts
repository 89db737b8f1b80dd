import type { Access, Identity, Permits } from '../auth/access.js'
import type { Broker } from './broker.js'
import type { Connection } from './connection.js'
import { type Ending, ending } from './endings.js'
import type { SessionEnd } from './events.js'
import { NO_PERMITS, type SavedSession, Session } from './session.js'
import { Timer } from './timers.js'

const MAX_KEY = 0x7fffffff

const sameUser = (one: Identity, other: Identity): boolean => one.kind === other.kind && one.username === other.username

/** Every session, from its first CONNECT to its end. */
export class Sessions {
  online = 0
  private readonly byClientId = new Map<string, Session>()
  private readonly stored = new Map<number, Session>()
  private lastKey = 0

  constructor(private readonly broker: Broker) {}

  get size(): number {
    return this.byClientId.size
  }

  get(clientId: string): Session | undefined {
    return this.byClientId.get(clientId)
  }

  byKey(key: number): Session | undefined {
    return this.stored.get(key)
  }

  [Symbol.iterator](): IterableIterator<Session> {
    return this.byClientId.values()
  }

  /** Why the connection may not have the session of its client id. */
  checkClaim({ clientId = '' }: Connection, identity: Identity, expiry: number): Ending | undefined {
    const { quota } = this.broker
    const old = this.get(clientId)
    if (old !== undefined && old.permits !== NO_PERMITS && !sameUser(old.identity, identity)) {
      return ending(
        'client-id-owned',
        `its client id has a session of ${old.identity.username ?? 'an anonymous client'}`,
      )
    }
    if (expiry === 0 || old?.stored) return undefined
    if (quota.storeFailure !== undefined)
      return ending('store-failing', `no new session can be stored: ${quota.storeFailure}`)
    return undefined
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
    if (old && (cleanStart || !sameUser(old.identity, identity)))
      this.end(old, cleanStart ? 'clean-start' : 'owner-left')
    const resumed = old !== undefined && !old.ended
    const session = resumed
      ? old
      : this.create({ clientId, identity, bridge, createdAt: this.broker.turn.wall }, expiry > 0)
    this.broker.wills.cancel(session) // [MQTT-3.1.3-9]
    this.broker.timers.clear(session.timer)
    session.identity = identity
    session.expiry = expiry
    session.offlineSince = undefined
    this.setPermits(session, permits)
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
    const { events, wills, turn, timers, backlog } = this.broker
    const { courier } = session
    events.disconnected.emit(connection, session, end)
    this.setConnection(session, undefined)
    timers.clear(session.timer)
    session.offlineSince = turn.wall
    if (session.expiry === 0) return this.end(session, 'disconnected', end.why)
    courier.requeue(0)
    if (courier.queue.looseBytes > 0) {
      for (const slot of courier.queue)
        if (backlog.slots.ledger(slot)?.segment.stored === false) courier.drop(slot, 'offline')
    }
    this.save(session)
    this.startExpiry(session)
    wills.release(session, end.why)
  }

  /** Closes its connection, if it has one, publishes its will, and forgets it. */
  end(session: Session, why: SessionEnd, willWhy = `its session ended (${why})`): void {
    const { subscriptions, journal, timers, events, wills } = this.broker
    this.broker.turn.begin()
    session.connection?.close(ending('kicked', 'an operator deleted its session'))
    if (session.ended) return
    session.ended = true
    timers.clear(session.timer)
    for (const requested of session.subscriptions.keys()) subscriptions.unsubscribe(session, requested)
    this.abandonMessages(session)
    session.unreleased.clear()
    this.byClientId.delete(session.clientId)
    if (this.stored.delete(session.key)) journal.remove('sessions', session.key)
    wills.fire(session, willWhy)
    events.sessionEnded.emit(session, why)
  }

  restore(key: number, row: Buffer): void {
    const saved: SavedSession = JSON.parse(row.toString())
    const session = this.add(new Session(this.broker, key, saved))
    session.permits = this.broker.access.permitsOf(session.identity, session.clientId) ?? NO_PERMITS
    this.lastKey = key
    if (session.offlineSince === undefined) {
      session.offlineSince = this.broker.turn.wall
      this.save(session)
    }
    this.startExpiry(session)
  }

  /** Applies the broker's new access rules, and closes the connections that they no longer let in. */
  review(previous: Access): void {
    const { access } = this.broker
    const revoked: [Connection, string][] = []
    for (const session of this) {
      const { identity, connection, clientId } = session
      const permits = access.permitsOf(identity, clientId)
      this.setPermits(session, permits ?? NO_PERMITS)
      if (connection === undefined) continue
      const why = permits ? access.revoked(identity, connection.peer, previous) : 'its user is no longer in the config'
      if (why !== undefined) revoked.push([connection, why])
    }
    // Only now, so that their wills meet the new permits of every subscriber.
    for (const [connection, why] of revoked) connection.close(ending('revoked', why))
  }

  private create(saved: SavedSession, stored: boolean): Session {
    if (!stored) return this.add(new Session(this.broker, 0, saved))
    do this.lastKey = (this.lastKey % MAX_KEY) + 1
    while (this.stored.has(this.lastKey))
    return this.add(new Session(this.broker, this.lastKey, saved))
  }

  private add(session: Session): Session {
    this.byClientId.set(session.clientId, session)
    if (session.stored) this.stored.set(session.key, session)
    return session
  }

  private save(session: Session): void {
    if (session.stored) this.broker.journal.put('sessions', session.key, session)
  }

  private setPermits(session: Session, permits: Permits): void {
    if (permits === session.permits) return
    session.permits = permits
    for (const subscription of session.subscriptions.values()) subscription.checkPermits()
  }

  private setConnection(session: Session, connection: Connection | undefined): void {
    session.connection = connection
    session.courier.sender = connection?.sender
    this.online += connection === undefined ? -1 : 1
    for (const subscription of session.subscriptions.values()) subscription.sharedGroup?.update(subscription)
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
      if (session.courier.sender?.backlog === 0) session.courier.requeue(interval)
      timers.set(timer, turn.now + interval / 4)
    })
    session.timer = timers.set(timer, turn.now + interval)
  }

  private abandonMessages(session: Session): void {
    const { backlog, subscriptions, ageing } = this.broker
    const { courier } = session
    let count = 0
    courier.requeue(0)
    for (const slot of courier.queue) {
      courier.queue.remove(slot)
      if (subscriptions.handOn(slot)) continue
      // What had been sent may well have arrived.
      if (backlog.slots.packetId(slot) === 0) count++
      backlog.free(slot)
    }
    ageing.forget(courier)
    if (count > 0) this.broker.noteDrop({ reason: 'session-ended', count, session, late: true })
  }
}
