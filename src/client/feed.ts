import { type Draft, Message } from '../broker/model/message.js'
import { SYSTEM } from '../broker/model/origin.js'
import { isFailure, Reason } from '../mqtt/reasons.js'
import type { Link } from './link.js'
import { OLD_QOS2_WINDOW } from './refusals.js'

const WINDOW = 1000
const WRITE_BYTES = 64 * 1024

export interface Fed {
  /** Those that the broker did not refuse. */
  published: number
  /** Of those, how many it says that nobody got. */
  unheard: number
  refused: number
  firstRefusal?: { label: string; reason: number }
}

/** Publishes messages in order, as fast as the broker takes them, and tallies its answers. */
export class Feed {
  readonly tally: Fed = { published: 0, unheard: 0, refused: 0 }
  private readonly labels = new Map<number, string>()
  private wake: () => void = () => {}
  private failure: Error | undefined = undefined

  constructor(private readonly link: Link) {
    link.onProgress = () => this.wake()
    link.onAck = (packetId, reason) => this.answered(packetId, reason)
    link.ended.then((error) => {
      this.failure = error
      this.wake()
    })
  }

  /** `label` names the message if it is refused. */
  async send(draft: Draft, label: string): Promise<void> {
    const { link } = this
    const message = Message.of(draft, SYSTEM)
    const window = message.qos === 2 && !link.v5 ? OLD_QOS2_WINDOW : WINDOW
    await this.until(() => link.room > 0 && link.unacknowledged < window && !link.stream.writableNeedDrain)
    const packetId = link.publish(message.topic, message.header, message)
    if (packetId === 0) this.tally.published++
    else this.labels.set(packetId, label)
    if (link.output.size >= WRITE_BYTES) link.output.flush()
  }

  /** Waits for every answer, and for the broker to have read the rest. */
  async finish(): Promise<Fed> {
    await this.until(() => this.link.unacknowledged === 0)
    await this.link.roundTrip()
    return this.tally
  }

  private async until(ready: () => boolean): Promise<void> {
    while (this.failure === undefined && !ready()) {
      await new Promise<void>((resolve) => {
        this.wake = resolve
      })
    }
    if (this.failure !== undefined) throw this.failure
  }

  private answered(packetId: number, reason: number): void {
    const { tally, labels } = this
    if (isFailure(reason)) tally.firstRefusal ??= { label: labels.get(packetId) ?? '', reason }
    tally[isFailure(reason) ? 'refused' : 'published']++
    if (reason === Reason.noMatchingSubscribers) tally.unheard++
    labels.delete(packetId)
  }
}
