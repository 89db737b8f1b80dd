import type { Duplex } from 'node:stream'
import type { IPubackPacket, ISubackPacket } from 'mqtt-packet'
import { dial } from '../client/dial.js'
import { Link } from '../client/link.js'
import type { Hangup } from '../client/link-error.js'
import type { Output } from '../client/output.js'
import { explainReason } from '../client/refusals.js'
import { type Target, targetOf } from '../client/target.js'
import type { BridgeConfig, BridgeRule, LimitsConfig } from '../config/config.js'
import { Frame } from '../mqtt/frame.js'
import { MAX_PACKET_BYTES, NEVER_EXPIRES } from '../mqtt/packet.js'
import { isFailure } from '../mqtt/reasons.js'
import { messageOf } from '../text/user-error.js'
import { MAX_TOPIC_BYTES } from '../topics/topic.js'
import { RETAINED_ONCE } from './session.js'

/** What a WebSocket message may hold besides the largest packet, since a broker may put many packets in one. */
const WEBSOCKET_SLACK = 8 * 1024 * 1024

/** One connection to the other broker. Messages and their acks pass through it as bytes, under the session's packet ids. */
export class RemoteEnd {
  readonly link: Link
  readonly v5: boolean
  readonly output: Output
  readonly ended: Promise<Hangup>
  maxPacketSize = MAX_PACKET_BYTES
  private hangup: Hangup | undefined = undefined
  /** A session's waiting messages come before SUBACK does. */
  private early: Frame[] = []
  private lastId = 0

  /** `idInUse`: the other broker may hold that packet id for a message of the backlog. */
  private constructor(
    private readonly config: BridgeConfig,
    private readonly target: Target,
    stream: Duplex,
    private readonly limits: () => LimitsConfig,
    private readonly idInUse: (packetId: number) => boolean,
  ) {
    // The echo of a message is longer by its prefix, and is known only by its whole payload.
    const link = new Link(target, stream, () => limits().packetSize + MAX_TOPIC_BYTES)
    this.link = link
    this.v5 = link.v5
    this.output = link.output
    this.ended = link.ended.then((failure) => failure?.hangup ?? (this.hangup as Hangup))
    let room = Math.max(limits().queue, 2 * limits().packetSize)
    link.onPacket = (frame) => {
      this.early.push(Object.assign(new Frame(), frame))
      room -= Math.min(frame.end, frame.bytes.length) - frame.start
      if (room < 0) this.hangUp('the broker sent more than limits.queue without answering SUBSCRIBE')
    }
  }

  static async dial(
    config: BridgeConfig,
    limits: () => LimitsConfig,
    idInUse: (packetId: number) => boolean,
  ): Promise<RemoteEnd> {
    const target = targetOf(config.url, { ...config, maxMessageBytes: limits().packetSize + 2 * WEBSOCKET_SLACK })
    return new RemoteEnd(config, target, await dial(target), limits, idInUse)
  }

  /** Returns whether the other broker had the session. Like the other requests, it rejects if the link ends. */
  async logIn(clientId: string, bridgeMode: boolean): Promise<boolean> {
    const { config, link } = this
    const { status } = config
    const { packetSize, unreleased } = this.limits()
    const webSocket = this.target.transport.startsWith('ws')
    const sessionPresent = await link.logIn({
      clientId,
      bridgeMode,
      keepFor: config.cleanSession ? undefined : NEVER_EXPIRES,
      keepalive: Math.ceil(config.keepalive / 1000),
      receiveMaximum: unreleased,
      // Elsewhere a packet of any size can be passed over and reported.
      maximumPacketSize: webSocket ? packetSize + WEBSOCKET_SLACK : undefined,
      will: status && { topic: status.topic, payload: Buffer.from(status.offline), qos: 1, retain: status.retain },
    })
    this.maxPacketSize = link.limits.maximumPacketSize ?? MAX_PACKET_BYTES
    return sessionPresent
  }

  /** Returns why a filter was refused, if any was. */
  async subscribe(rules: BridgeRule[]): Promise<string | undefined> {
    const refusals = rules.map(async ({ topic, qos }) => {
      const subscriptions = [{ topic, qos, nl: true, rap: true, rh: RETAINED_ONCE }]
      const suback = await this.link.request({ cmd: 'subscribe', messageId: this.nextId(), subscriptions })
      const code = (suback as ISubackPacket).granted[0] as number
      return isFailure(code) ? `the broker refused the filter ${topic}: ${explainReason(code)}` : undefined
    })
    return (await Promise.all(refusals)).find(Boolean)
  }

  async unsubscribe(rules: BridgeRule[]): Promise<void> {
    const drop = ({ topic }: BridgeRule): Promise<unknown> =>
      this.link.request({ cmd: 'unsubscribe', messageId: this.nextId(), unsubscriptions: [topic] })
    await Promise.all(rules.map(drop))
  }

  /** Publishes the status, if there is one. Returns why it was refused, if it was. */
  async sayOnline(): Promise<string | undefined> {
    const { status } = this.config
    if (status === undefined) return undefined
    const { topic, online: payload, retain } = status
    const puback = await this.link.request({
      cmd: 'publish',
      messageId: this.nextId(),
      topic,
      payload,
      qos: 1,
      retain,
      dup: false,
    })
    const { reasonCode = 0 } = puback as IPubackPacket
    return isFailure(reasonCode) ? `the broker refused the status on ${topic}: ${explainReason(reasonCode)}` : undefined
  }

  /** Hands over each PUBLISH and ack, from the first. Of a PUBLISH that is too large, the frame may hold only the head. */
  deliverTo(onPacket: (frame: Frame) => void): void {
    this.link.onPacket = onPacket
    try {
      for (const frame of this.early.splice(0)) onPacket(frame)
    } catch (error) {
      this.hangUp(`what it sent is not valid MQTT (${messageOf(error)})`)
    }
  }

  /** `byRemote`: the other broker is the cause. */
  hangUp(why: string, byRemote?: Hangup['byRemote']): void {
    this.hangup ??= { why, byRemote }
    void this.link.close(this.config.status !== undefined)
  }

  private nextId(): number {
    do this.lastId++
    while (this.idInUse(this.lastId))
    return this.lastId
  }
}
