import { setTimeout as delay } from 'node:timers/promises'
import type { Broker, Session } from '../../broker/index.js'
import type { DisconnectCause } from '../../client/connection-error.js'
import { reasonOf } from '../../client/packet-splitter.js'
import type { BridgeConfig } from '../../config/config.js'
import type { Frame } from '../../mqtt/frame.js'
import { OLD_QOS2_WINDOW, PUBCOMP, PUBLISH, PUBREL } from '../../mqtt/packet.js'
import { Publish } from '../../mqtt/publish.js'
import { ThrottledQueue } from '../flow-control/throttled-queue.js'
import { waitingFor } from '../session/local-session.js'
import type { RelayContext } from './context.js'
import { Inbound } from './inbound.js'
import { LocalEnd, type Uplink } from './local-end.js'
import { Outbound } from './outbound.js'
import type { RemoteEnd } from './remote-end.js'

/** With a full store, the link stays up this long, because outgoing messages may free some space. */
const FULL_STORE_MS = 3000
/** If nothing arrives for this long, the other broker's queue is assumed to be empty. */
const IDLE_MS = 2000

const outgoing = new Publish()

/** Passes packets between the two ends of a link, once both are logged in. */
export class Relay implements Uplink {
  private readonly local: LocalEnd
  private readonly outbound: Outbound
  private readonly inbound: Inbound
  private readonly throttle: ThrottledQueue
  private readonly closed = new AbortController()
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(
    private readonly broker: Broker,
    config: BridgeConfig,
    private readonly session: Session,
    private readonly context: RelayContext,
    private readonly remote: RemoteEnd,
  ) {
    const local = (): LocalEnd => this.local
    const cautious = !remote.v5 && config.out.some(({ qos }) => qos === 2)
    const window = Math.min(broker.config.sessions.window, cautious ? OLD_QOS2_WINDOW : Number.POSITIVE_INFINITY)
    this.throttle = new ThrottledQueue(
      () => (this.outbound.held ? 0 : context.rate.take(performance.now())),
      (frame) => this.publish(frame),
      () => this.written(),
    )
    this.outbound = new Outbound(context, remote, local, () => this.throttle.bytes > 0, window)
    this.inbound = new Inbound(context, remote, local, () => {
      this.timer = setTimeout(() => remote.disconnect('this broker has no room for incoming messages'), FULL_STORE_MS)
    })
    this.local = new LocalEnd(broker, config.name, session.clientId, this, this.outbound.firstWindow)
    this.local.ended.then((why) => remote.disconnect(`this broker ended the link: ${why}`))
    remote.client.onProgress = () => this.local.output.flush()
    remote.client.onWritten = () => this.written()
    remote.deliverTo((frame) => this.takeRemote(frame))
    this.reconnectIfDiscarded().catch(() => {})
  }

  get buffered(): number {
    return this.remote.client.stream.writableLength + this.throttle.bytes
  }

  take(frame: Frame): void {
    const type = frame.header >> 4
    if (type === PUBLISH) {
      if (this.context.rate.perSecond === undefined && this.throttle.bytes === 0) this.publish(frame)
      else this.throttle.add(frame)
    } else if (type === PUBREL) this.outbound.release(frame.packetId())
    else if (type <= PUBCOMP) this.inbound.acknowledged(type, frame.packetId(), reasonOf(frame))
  }

  flush(): void {
    this.remote.output.flush()
  }

  pause(): void {
    this.remote.client.stream.pause()
  }

  resume(): void {
    this.remote.client.stream.resume()
  }

  /**
   * Resolves once everything that the other broker had queued for the bridge has arrived. Rejects if the link ends
   * first.
   */
  async inboundIdle(): Promise<void> {
    const { inbound, remote, session } = this
    for (;;) {
      const before = inbound.arrived
      await remote.client.ping()
      await delay(IDLE_MS, undefined, { signal: this.closed.signal })
      await remote.client.ping()
      if (inbound.arrived === before && inbound.settled && session.awaitingPubrel.size === 0) return
    }
  }

  async end(cause: DisconnectCause, planned: boolean): Promise<void> {
    this.closed.abort()
    await this.local.disconnect(cause.why, planned)
    this.throttle.stop()
    clearTimeout(this.timer)
    // Deferred, so that this link's dead letters have left the backlog first.
    await this.broker.turn.run(() => this.outbound.end(cause, waitingFor(this.session)))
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
    const { remote, outbound, context } = this
    await outbound.unacked.discarded(
      () => remote.client.ping(),
      () => context.rate.ackTimeoutMs,
      this.closed.signal,
    )
    context.rate.discarded()
    remote.disconnect('the other broker answers pings, but leaves messages unacknowledged', {})
  }

  private takeRemote(frame: Frame): void {
    const type = frame.header >> 4
    if (type === PUBLISH) this.inbound.publish(frame)
    else if (type === PUBREL) this.local.output.ack(PUBREL, frame.packetId())
    else this.outbound.acknowledged(type, frame.packetId(), reasonOf(frame))
  }
}
