import type { Duplex } from 'node:stream'
import type { IPubackPacket, ISubackPacket } from 'mqtt-packet'
import type { DisconnectCause } from '../../client/connection-error.js'
import { dial } from '../../client/dial.js'
import { MqttClient } from '../../client/mqtt-client.js'
import type { OutputBuffer } from '../../client/output-buffer.js'
import { explainReason } from '../../client/refusals.js'
import { type Target, targetOf } from '../../client/target.js'
import type { BridgeConfig, BridgeRule, LimitsConfig } from '../../config/config.js'
import { Frame } from '../../mqtt/frame.js'
import { MAX_PACKET_BYTES, NEVER_EXPIRES } from '../../mqtt/packet.js'
import { isFailure } from '../../mqtt/reasons.js'
import { messageOf } from '../../text/user-error.js'
import { MAX_TOPIC_BYTES } from '../../topics/topic.js'
import { RETAINED_ONCE } from '../session/local-session.js'

/** How much a WebSocket message may exceed the packet size limit, since a broker may put many packets in one. */
const WEBSOCKET_SLACK = 8 * 1024 * 1024

/** One connection to the other broker. Messages and their acks pass through it as bytes, under the session's packet ids. */
export class RemoteEnd {
  readonly client: MqttClient
  readonly v5: boolean
  readonly output: OutputBuffer
  readonly ended: Promise<DisconnectCause>
  maxPacketSize = MAX_PACKET_BYTES
  private cause: DisconnectCause | undefined = undefined
  /** Packets that arrived before `deliverTo`. A session's queued messages come before SUBACK. */
  private early: Frame[] = []
  private lastId = 0

  /** `idInUse` says whether the other broker may hold that packet id for a message of the backlog. */
  private constructor(
    private readonly config: BridgeConfig,
    private readonly target: Target,
    stream: Duplex,
    private readonly limits: () => LimitsConfig,
    private readonly idInUse: (packetId: number) => boolean,
  ) {
    // An echo is longer than its message by the prefix, and must be read completely to be recognised.
    const client = new MqttClient(target, stream, () => limits().packetSize + MAX_TOPIC_BYTES)
    this.client = client
    this.v5 = client.v5
    this.output = client.output
    this.ended = client.ended.then((failure) => failure?.disconnectCause ?? (this.cause as DisconnectCause))
    let room = Math.max(limits().queue, 2 * limits().packetSize)
    client.onPacket = (frame) => {
      this.early.push(Object.assign(new Frame(), frame))
      room -= Math.min(frame.end, frame.bytes.length) - frame.start
      if (room < 0) this.disconnect('the broker sent more than limits.queue without answering SUBSCRIBE')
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
    const { config, client } = this
    const { status } = this
    const { packetSize, unreleased } = this.limits()
    const webSocket = this.target.transport.startsWith('ws')
    const sessionPresent = await client.logIn({
      clientId,
      bridgeMode,
      keepFor: config.cleanSession ? undefined : NEVER_EXPIRES,
      keepalive: Math.ceil(config.keepalive / 1000),
      receiveMaximum: unreleased,
      // On other transports, an oversized packet can be skipped and reported.
      maximumPacketSize: webSocket ? packetSize + WEBSOCKET_SLACK : undefined,
      will: status && { topic: status.topic, payload: Buffer.from(status.offline), qos: 1, retain: status.retain },
    })
    this.maxPacketSize = client.limits.maximumPacketSize ?? MAX_PACKET_BYTES
    return sessionPresent
  }

  /** Returns why a filter was refused, if any was. */
  async subscribe(rules: BridgeRule[]): Promise<string | undefined> {
    const refusals = rules.map(async ({ topic, qos }) => {
      const subscriptions = [{ topic, qos, nl: true, rap: true, rh: RETAINED_ONCE }]
      const suback = await this.client.request({ cmd: 'subscribe', messageId: this.nextId(), subscriptions })
      const code = (suback as ISubackPacket).granted[0] as number
      return isFailure(code) ? `the broker refused the filter ${topic}: ${explainReason(code)}` : undefined
    })
    return (await Promise.all(refusals)).find(Boolean)
  }

  async unsubscribe(rules: BridgeRule[]): Promise<void> {
    const drop = ({ topic }: BridgeRule): Promise<unknown> =>
      this.client.request({ cmd: 'unsubscribe', messageId: this.nextId(), unsubscriptions: [topic] })
    await Promise.all(rules.map(drop))
  }

  /** Publishes the status, if there is one. Returns why it was refused, if it was. */
  async publishOnlineStatus(): Promise<string | undefined> {
    const { status } = this
    if (status === undefined) return undefined
    const { topic, online: payload, retain } = status
    const puback = await this.client.request({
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

  /**
   * Passes on each PUBLISH and ack, including those already received. The frame of an oversized PUBLISH may hold only
   * its start.
   */
  deliverTo(onPacket: (frame: Frame) => void): void {
    this.client.onPacket = onPacket
    try {
      for (const frame of this.early.splice(0)) onPacket(frame)
    } catch (error) {
      this.disconnect(`what it sent is not valid MQTT (${messageOf(error)})`)
    }
  }

  /** Set `byRemote` if the other broker is the cause. */
  disconnect(why: string, byRemote?: DisconnectCause['byRemote']): void {
    this.cause ??= { why, byRemote }
    void this.client.close(this.status !== undefined)
  }

  private get status(): BridgeConfig['status'] {
    const { status } = this.config
    return status?.at === 'local' ? undefined : status
  }

  private nextId(): number {
    do this.lastId++
    while (this.idInUse(this.lastId))
    return this.lastId
  }
}
