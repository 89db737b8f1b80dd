import { type Broker, LocalClient } from '../../broker/index.js'
import { Message } from '../../broker/model/message.js'
import { OutputBuffer } from '../../client/output-buffer.js'
import { PacketSplitter } from '../../client/packet-splitter.js'
import type { Frame } from '../../mqtt/frame.js'

/** Receives the packets that this broker sends to a bridge. */
export interface Uplink {
  /** Bytes that have not been sent to the other broker yet. */
  readonly buffered: number
  take(frame: Frame): void
  flush(): void
  pause(): void
  resume(): void
}

/** A bridge's connection to this broker, as packets in both directions. Its session is online only while there is one. */
export class LocalEnd {
  readonly v5 = true
  readonly output = new OutputBuffer((bytes) => {
    this.client.send(bytes)
    return true
  })
  /** Resolves with the reason. */
  readonly ended: Promise<string>
  private readonly client: LocalClient

  /** `window` is how many messages may await their ack at first. */
  constructor(
    private readonly broker: Broker,
    name: string,
    clientId: string,
    uplink: Uplink,
    window: number,
  ) {
    const input = new PacketSplitter((frame) => uplink.take(frame))
    let onClose: (why: string) => void = () => {}
    this.ended = new Promise((resolve) => {
      onClose = resolve
    })
    this.client = new LocalClient(broker, {
      kind: 'bridge',
      name,
      clientId,
      persistent: true,
      maxInflight: Math.min(window, broker.config.sessions.window),
      onClose,
      output: {
        get buffered() {
          return uplink.buffered
        },
        write(bytes, start, end) {
          input.add(bytes.subarray(start, end))
          uplink.flush()
        },
        pause: () => uplink.pause(),
        resume: () => uplink.resume(),
      },
    })
  }

  get maxPacketSize(): number {
    return this.broker.config.limits.packetSize
  }

  /** The topic of a message that awaits its ack, if the message is still in memory. */
  topicOf(packetId: number): string | undefined {
    const inflight = this.client.session?.deliveryQueue.inflight
    if (!inflight?.awaits(packetId)) return undefined
    return this.broker.backlog.read(inflight.slot(packetId), new Message())?.topic.toString()
  }

  setWindow(size: number): void {
    this.client.setMaxInflight(size)
  }

  /** Has the broker send every unacknowledged message again, in order. */
  rewind(): void {
    this.output.flush()
    this.broker.turn.later(() => this.client.resend())
  }

  drained(): void {
    this.client.drained()
  }

  /** The trace shows an end that is not `planned` as a problem. */
  disconnect(why: string, planned: boolean): Promise<string> {
    this.output.flush()
    if (planned) this.client.disconnect(why)
    else this.client.fail(why)
    return this.ended
  }
}
