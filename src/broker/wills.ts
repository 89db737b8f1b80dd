import type { Identity } from '../auth/access.js'
import type { Broker } from './broker.js'
import type { Saved } from './journal.js'
import { COST } from './memory-budget.js'
import { Message } from './message.js'
import { encodeRecord, readRecord } from './record.js'
import { NO_PERMITS, Session } from './session.js'
import { Timer } from './timers.js'

interface SavedWill {
  clientId: string
  identity: Identity
  /** In ms. */
  delay: number
  /** On the wall clock, once its connection has ended. */
  dueAt?: number
}

const AFTER_CRASH = 'the broker stopped while it was connected'

export class Will implements Saved {
  dueAt: number | undefined = undefined
  timer: Timer | undefined = undefined
  /** What ended its connection. */
  why: string | undefined = undefined

  constructor(
    readonly key: number,
    private readonly session: Session,
    /** One character a byte, as for a retained message. */
    private readonly record: string,
    readonly delay: number,
  ) {}

  get cost(): number {
    return COST.will + this.record.length
  }

  toMessage(): Message {
    return readRecord(Buffer.from(this.record, 'latin1'), 0, new Message())
  }

  /** A line of JSON, then the record. */
  encode(): Buffer {
    const { session, delay, dueAt } = this
    const saved: SavedWill = { clientId: session.clientId, identity: session.identity, delay, dueAt }
    return Buffer.concat([Buffer.from(`${JSON.stringify(saved)}\n`), Buffer.from(this.record, 'latin1')])
  }
}

/** Every will is stored from CONNECT on, so that one left by a crash is published after the restart. */
export class Wills {
  private lastKey = 0

  constructor(private readonly broker: Broker) {}

  set(session: Session, message: Message, delay: number): void {
    session.will = new Will(++this.lastKey, session, encodeRecord(message).toString('latin1'), delay)
    session.account.bytes += session.will.cost
    this.broker.journal.put('wills', session.will.key, session.will)
  }

  cancel(session: Session): void {
    const { will } = session
    if (will === undefined) return
    session.will = undefined
    session.account.bytes -= will.cost
    this.broker.timers.clear(will.timer)
    this.broker.journal.remove('wills', will.key)
    this.broker.journal.need()
  }

  /** Its connection has ended: publishes the will, now or after its delay. [MQTT-3.1.2-8] */
  release(session: Session, why: string): void {
    const { will } = session
    const { turn, timers, journal } = this.broker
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
    this.broker.events.willFired.emit(message, will.why ?? why)
    this.broker.router.publish(message, session)
  }

  /** Returns what publishes or schedules the will, for when all else has been restored. */
  restore(key: number, row: Buffer): () => void {
    const { sessions, access, turn } = this.broker
    const recordAt = row.indexOf('\n') + 1
    const { clientId, identity, delay, dueAt }: SavedWill = JSON.parse(row.toString('utf8', 0, recordAt))
    const stored = sessions.get(clientId)
    const session = stored ?? new Session(this.broker, 0, { clientId, identity, createdAt: turn.wall })
    session.permits = access.permitsOf(identity, clientId) ?? NO_PERMITS
    session.will = Object.assign(new Will(key, session, row.toString('latin1', recordAt), delay), { dueAt })
    session.account.bytes += session.will.cost
    this.lastKey = key
    return () => (stored ? this.release(session, AFTER_CRASH) : this.fire(session, AFTER_CRASH))
  }
}
