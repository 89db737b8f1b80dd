import type { Identity } from '../../auth/access.js'
import { Message } from '../model/message.js'
import { readRecord } from '../model/record.js'
import type { Saved } from '../persistence/journal.js'
import { COST } from '../runtime/memory-budget.js'
import type { Timer } from '../runtime/timers.js'

export interface SavedWill {
  clientId: string
  identity: Identity
  /** In ms. */
  delay: number
  /** On the wall clock, once its connection has ended. */
  dueAt?: number
}

export class Will implements Saved {
  dueAt: number | undefined = undefined
  timer: Timer | undefined = undefined
  /** What ended its connection. */
  why: string | undefined = undefined

  constructor(
    readonly key: number,
    private readonly session: { readonly clientId: string; readonly identity: Identity },
    /** The record as Latin-1 text: see `RetainedMessage.record`. */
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
