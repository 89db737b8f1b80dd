import type { QoS } from '../../mqtt/packet.js'
import { Message } from '../model/message.js'
import { readRecord } from '../model/record.js'
import type { Saved } from '../persistence/journal.js'
import { COST } from '../runtime/memory-budget.js'
import type { Timer } from '../runtime/timers.js'

/** What a message takes in memory, apart from its nodes in the trie. */
export const retainedCost = (message: Message, size: number): number =>
  COST.retained + size + (message.expiryAt === 0 ? 0 : COST.timer)

export class RetainedMessage implements Saved {
  /** How often it has been sent to a new subscription since the broker started. */
  replays = 0
  timer: Timer | undefined = undefined

  constructor(
    /** The record as Latin-1 text: a string is the smallest way to hold bytes, and keeps no buffer pool alive. */
    readonly record: string,
    readonly id: number,
    readonly qos: QoS,
    /** 0 for the broker's own `$SYS` messages, which are not stored. */
    readonly key: number,
  ) {}

  get cost(): number {
    return COST.retained + this.record.length + (this.timer === undefined ? 0 : COST.timer)
  }

  encode(): Buffer {
    return Buffer.from(this.record, 'latin1')
  }

  /** A message that owns its bytes. */
  toMessage(): Message {
    return readRecord(this.encode(), 0, new Message())
  }
}
