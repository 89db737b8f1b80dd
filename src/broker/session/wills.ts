import type { Access } from '../../auth/access.js'
import type { Events } from '../events.js'
import type { Message } from '../model/message.js'
import { encodeRecord } from '../model/record.js'
import type { Router } from '../routing/router.js'
import { Timer, type Timers } from '../runtime/timers.js'
import { NO_PERMITS, Session, type SessionContext } from './session.js'
import { type SavedWill, Will } from './will.js'

const AFTER_CRASH = 'the broker stopped while it was connected'

export interface WillsContext extends SessionContext {
  readonly access: Access
  readonly events: SessionContext['events'] & Pick<Events, 'willFired'>
  readonly router: Pick<Router, 'publish'>
  readonly sessions: { get(clientId: string): Session | undefined }
  readonly timers: Timers
}

/** Every will is stored from CONNECT on, so that one left by a crash is published after the restart. */
export class Wills {
  private lastKey = 0

  constructor(private readonly context: WillsContext) {}

  set(session: Session, message: Message, delay: number): void {
    session.will = new Will(++this.lastKey, session, encodeRecord(message).toString('latin1'), delay)
    session.account.bytes += session.will.cost
    this.context.journal.put('wills', session.will.key, session.will)
  }

  cancel(session: Session): void {
    const { will } = session
    if (will === undefined) return
    session.will = undefined
    session.account.bytes -= will.cost
    this.context.timers.clear(will.timer)
    this.context.journal.remove('wills', will.key)
    this.context.journal.need()
  }

  /** Call when the connection has ended. Publishes the will, now or after its delay. [MQTT-3.1.2-8] */
  release(session: Session, why: string): void {
    const { will } = session
    const { turn, timers, journal } = this.context
    if (will === undefined) return
    will.why = why
    will.dueAt ??= turn.wall + will.delay
    if (will.dueAt <= turn.wall) return this.fire(session, why)
    will.timer = timers.set(new Timer(() => this.fire(session, why)), turn.now + will.dueAt - turn.wall)
    journal.put('wills', will.key, will)
  }

  fire(session: Session, why: string): void {
    const { will } = session
    if (will === undefined) return
    this.cancel(session)
    const message = will.toMessage()
    this.context.events.willFired.emit(message, will.why ?? why)
    this.context.router.publish(message, session)
  }

  /** Returns a function that publishes or schedules the will. Call it once everything else has been restored. */
  restore(key: number, row: Buffer): () => void {
    const { sessions, access, turn } = this.context
    const recordAt = row.indexOf('\n') + 1
    const { clientId, identity, delay, dueAt }: SavedWill = JSON.parse(row.toString('utf8', 0, recordAt))
    const stored = sessions.get(clientId)
    const session = stored ?? new Session(this.context, 0, { clientId, identity, createdAt: turn.wall })
    session.permits = access.permitsOf(identity, clientId) ?? NO_PERMITS
    session.will = Object.assign(new Will(key, session, row.toString('latin1', recordAt), delay), { dueAt })
    session.account.bytes += session.will.cost
    this.lastKey = key
    return () => (stored ? this.release(session, AFTER_CRASH) : this.fire(session, AFTER_CRASH))
  }
}
