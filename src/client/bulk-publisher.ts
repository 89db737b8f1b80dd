import { type Draft, Message } from '../broker/model/message.js'
import { SYSTEM } from '../broker/model/origin.js'
import { OLD_QOS2_WINDOW } from '../mqtt/packet.js'
import { isFailure, Reason } from '../mqtt/reasons.js'
import type { MqttClient } from './mqtt-client.js'

const WINDOW = 1000
const WRITE_BYTES = 64 * 1024

export interface PublishTotals {
  /** The messages that the broker did not refuse. */
  published: number
  /** How many of those the broker reported as having no subscribers. */
  unheard: number
  refused: number
  firstRefusal?: { label: string; reason: number }
}

/** Publishes messages in order, as fast as the broker accepts them, and counts its answers. */
export class BulkPublisher {
  readonly totals: PublishTotals = { published: 0, unheard: 0, refused: 0 }
  private readonly labels = new Map<number, string>()
  private wake: () => void = () => {}
  private failure: Error | undefined = undefined

  constructor(private readonly client: MqttClient) {
    client.onProgress = () => this.wake()
    client.onAck = (packetId, reason) => this.answered(packetId, reason)
    client.ended.then((error) => {
      this.failure = error
      this.wake()
    })
  }

  /** `label` names the message if it is refused. */
  async send(draft: Draft, label: string): Promise<void> {
    const { client } = this
    const message = Message.of(draft, SYSTEM)
    const window = message.qos === 2 && !client.v5 ? OLD_QOS2_WINDOW : WINDOW
    await this.until(() => client.room > 0 && client.unacknowledged < window && !client.stream.writableNeedDrain)
    const packetId = client.publish(message.topic, message.header, message)
    if (packetId === 0) this.totals.published++
    else this.labels.set(packetId, label)
    if (client.output.size >= WRITE_BYTES) client.output.flush()
  }

  /** Waits for every ack, and for the broker to have read all QoS 0 messages. */
  async finish(): Promise<PublishTotals> {
    await this.until(() => this.client.unacknowledged === 0)
    await this.client.roundTrip()
    return this.totals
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
    const { totals, labels } = this
    if (isFailure(reason)) totals.firstRefusal ??= { label: labels.get(packetId) ?? '', reason }
    totals[isFailure(reason) ? 'refused' : 'published']++
    if (reason === Reason.noMatchingSubscribers) totals.unheard++
    labels.delete(packetId)
  }
}
