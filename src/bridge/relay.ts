import type { IConnackPacket } from 'mqtt-packet'
import type { Broker } from '../broker/broker.js'
import { reasonOf } from '../client/input.js'
import { OLD_QOS2_WINDOW } from '../client/refusals.js'
import type { BridgeConfig } from '../config/config.js'
import type { Frame } from '../mqtt/frame.js'
import { PUBCOMP, PUBLISH, PUBREL } from '../mqtt/packet.js'
import { Publish } from '../mqtt/publish.js'
import type { Crossing } from './crossing.js'
import { Inbound } from './inbound.js'
import { LocalEnd, type Uplink } from './local-end.js'
import { Outbound } from './outbound.js'
import type { Hangup, RemoteEnd } from './remote-end.js'

/** With a full store, messages go on leaving for this long, which may well make room. */
const FULL_STORE_MS = 3000

const outgoing = new Publish()

/** Joins the two ends of a link, from when both are logged in. */
export class Relay implements Uplink {
  readonly local: LocalEnd
  private readonly outbound: Outbound
  private readonly inbound: Inbound
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(
    broker: Broker,
    config: BridgeConfig,
    crossing: Crossing,
    private readonly remote: RemoteEnd,
    connack: IConnackPacket,
  ) {
    const local = (): LocalEnd => this.local
    const cautious = !remote.v5 && config.out.some(({ qos }) => qos === 2)
    const window = Math.min(broker.config.sessions.window, cautious ? OLD_QOS2_WINDOW : Number.POSITIVE_INFINITY)
    this.outbound = new Outbound(crossing, remote, local, connack, window)
    this.inbound = new Inbound(crossing, remote, local, () => {
      this.timer = setTimeout(() => remote.hangUp('this broker has no room for incoming messages'), FULL_STORE_MS)
    })
    this.local = new LocalEnd(broker, config.name, this, this.outbound.firstWindow)
    this.local.ended.then((why) => remote.hangUp(`this broker ended the link: ${why}`))
    remote.onPacket = (frame) => this.takeRemote(frame)
    remote.onRead = () => this.local.output.flush()
    remote.onDrained = () => this.local.drained()
  }

  get buffered(): number {
    return this.remote.stream.writableLength
  }

  take(frame: Frame): void {
    const type = frame.header >> 4
    if (type === PUBLISH) {
      outgoing.read(frame, true)
      this.outbound.publish(outgoing)
    } else if (type === PUBREL) this.outbound.release(frame.packetId())
    else if (type <= PUBCOMP) this.inbound.acknowledged(type, frame.packetId(), reasonOf(frame))
  }

  flush(): void {
    this.remote.output.flush()
  }

  pause(): void {
    this.remote.stream.pause()
  }

  resume(): void {
    this.remote.stream.resume()
  }

  async end(hangup: Hangup, planned: boolean): Promise<void> {
    await this.local.hangUp(hangup.why, planned)
    clearTimeout(this.timer)
    this.outbound.end(hangup)
  }

  private takeRemote(frame: Frame): void {
    const type = frame.header >> 4
    if (type === PUBLISH) this.inbound.publish(frame)
    else if (type === PUBREL) this.local.output.ack(PUBREL, frame.packetId())
    else this.outbound.acknowledged(type, frame.packetId(), reasonOf(frame))
  }
}
