import { setTimeout as delay } from 'node:timers/promises'
import type { Broker, Session } from '../broker/index.js'
import { reasonOf } from '../client/input.js'
import type { Hangup } from '../client/link-error.js'
import { OLD_QOS2_WINDOW } from '../client/refusals.js'
import type { BridgeConfig } from '../config/config.js'
import type { Frame } from '../mqtt/frame.js'
import { PUBCOMP, PUBLISH, PUBREL } from '../mqtt/packet.js'
import { Publish } from '../mqtt/publish.js'
import type { Crossing } from './crossing.js'
import { Inbound } from './inbound.js'
import { LocalEnd, type Uplink } from './local-end.js'
import { Outbound } from './outbound.js'
import type { RemoteEnd } from './remote-end.js'
import { waitingFor } from './session.js'
import { Throttle } from './throttle.js'

/** With a full store, messages go on leaving for this long, which may well make room. */
const FULL_STORE_MS = 3000
/** If nothing comes in for this long, the other broker's queue is taken to be empty. */
const IDLE_MS = 2000

const outgoing = new Publish()

/** Joins the two ends of a link, from when both are logged in. */
export class Relay implements Uplink {
  private readonly local: LocalEnd
  private readonly outbound: Outbound
  private readonly inbound: Inbound
  private readonly throttle: Throttle
  private readonly life = new AbortController()
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(
    private readonly broker: Broker,
    config: BridgeConfig,
    private readonly session: Session,
    private readonly crossing: Crossing,
    private readonly remote: RemoteEnd,
  ) {
    const local = (): LocalEnd => this.local
    const cautious = !remote.v5 && config.out.some(({ qos }) => qos === 2)
    const window = Math.min(broker.config.sessions.window, cautious ? OLD_QOS2_WINDOW : Number.POSITIVE_INFINITY)
    this.throttle = new Throttle(
      () => (this.outbound.held ? 0 : crossing.rate.take(performance.now())),
      (frame) => this.publish(frame),
      () => this.written(),
    )
    this.outbound = new Outbound(crossing, remote, local, () => this.throttle.bytes > 0, window)
    this.inbound = new Inbound(crossing, remote, local, () => {
      this.timer = setTimeout(() => remote.hangUp('this broker has no room for incoming messages'), FULL_STORE_MS)
    })
    this.local = new LocalEnd(broker, config.name, session.clientId, this, this.outbound.firstWindow)
    this.local.ended.then((why) => remote.hangUp(`this broker ended the link: ${why}`))
    remote.link.onProgress = () => this.local.output.flush()
    remote.link.onWritten = () => this.written()
    remote.deliverTo((frame) => this.takeRemote(frame))
    this.reconnectIfDiscarded().catch(() => {})
  }

  get buffered(): number {
    return this.remote.link.stream.writableLength + this.throttle.bytes
  }

  take(frame: Frame): void {
    const type = frame.header >> 4
    if (type === PUBLISH) {
      if (this.crossing.rate.perSecond === undefined && this.throttle.bytes === 0) this.publish(frame)
      else this.throttle.add(frame)
    } else if (type === PUBREL) this.outbound.release(frame.packetId())
    else if (type <= PUBCOMP) this.inbound.acknowledged(type, frame.packetId(), reasonOf(frame))
  }

  flush(): void {
    this.remote.output.flush()
  }

  pause(): void {
    this.remote.link.stream.pause()
  }

  resume(): void {
    this.remote.link.stream.resume()
  }

  /** Resolves once all that the other broker had queued for the bridge has come in. Rejects if the link ends first. */
  async inboundIdle(): Promise<void> {
    const { inbound, remote, session } = this
    for (;;) {
      const before = inbound.arrived
      await remote.link.ping()
      await delay(IDLE_MS, undefined, { signal: this.life.signal })
      await remote.link.ping()
      if (inbound.arrived === before && inbound.settled && session.awaitingPubrel.size === 0) return
    }
  }

  async end(hangup: Hangup, planned: boolean): Promise<void> {
    this.life.abort()
    await this.local.hangUp(hangup.why, planned)
    this.throttle.stop()
    clearTimeout(this.timer)
    // After the dead letters of this link have left the backlog.
    await this.broker.turn.run(() => this.outbound.end(hangup, waitingFor(this.session)))
  }

  private publish(frame: Frame): void {
    outgoing.read(frame, true)
    this.outbound.publish(outgoing)
  }

  private written(): void {
    if (this.buffered === 0) this.local.drained()
  }

  /** Only a new connection may send a message again. [MQTT-4.4.0-1] */
  private async reconnectIfDiscarded(): Promise<void> {
    const { remote, outbound, crossing } = this
    await outbound.unanswered.discarded(
      () => remote.link.ping(),
      () => crossing.rate.graceMs,
      this.life.signal,
    )
    crossing.rate.discarded()
    remote.hangUp('the other broker answers pings, but leaves messages unacknowledged', {})
  }

  private takeRemote(frame: Frame): void {
    const type = frame.header >> 4
    if (type === PUBLISH) this.inbound.publish(frame)
    else if (type === PUBREL) this.local.output.ack(PUBREL, frame.packetId())
    else this.outbound.acknowledged(type, frame.packetId(), reasonOf(frame))
  }
}
