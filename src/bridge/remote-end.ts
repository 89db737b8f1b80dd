import { createRequire } from 'node:module'
import { Duplex } from 'node:stream'
import type * as Mqtt from 'mqtt'
import type { IConnackPacket, ISubackPacket } from 'mqtt-packet'
import { CLOSED_BY_BROKER, explainLinkError } from '../client/dial.js'
import { Input } from '../client/input.js'
import { Output, writeTo } from '../client/output.js'
import { connackReason, explainConnack, explainDisconnect, explainReason } from '../client/refusals.js'
import type { BridgeConfig, BridgeRule, LimitsConfig } from '../config/config.js'
import { encode } from '../mqtt/control.js'
import type { Frame } from '../mqtt/frame.js'
import { MAX_PACKET_BYTES, NEVER_EXPIRES, PUBCOMP, PUBLISH } from '../mqtt/packet.js'
import { isFailure } from '../mqtt/reasons.js'
import { messageOf } from '../text/user-error.js'
import { MAX_TOPIC_BYTES } from '../topics/topic.js'
import { RETAINED_ONCE } from './session.js'

// Under a linked node_modules, an `import` that follows a stat of the control socket can come back empty on Node 20.
const { MqttClient }: typeof Mqtt = createRequire(import.meta.url)('mqtt')

const CONNECT_MS = 20_000
const FAREWELL_MS = 1000

export interface Hangup {
  why: string
  /** The other broker closed it, with this code in its DISCONNECT if it sent one. */
  byRemote?: { reason?: number }
}

/**
 * One connection to the other broker. MQTT.js logs in, subscribes and keeps it alive. Messages and their acks pass it
 * by as bytes: it would reorder user properties, choose its own packet ids, and take in one message for each flush of our disk.
 */
export class RemoteEnd {
  readonly v5: boolean
  readonly output = new Output((bytes) => this.send(bytes))
  /** Stays pending if the link ends first. */
  readonly connected: Promise<IConnackPacket>
  readonly ended: Promise<Hangup>
  maxPacketSize = MAX_PACKET_BYTES
  /** PUBLISH or one of its acks. Of a PUBLISH that is too large, the frame may hold only the head. */
  onPacket: (frame: Frame) => void = () => {}
  onRead: () => void = () => {}
  onDrained: () => void = () => {}
  private readonly client: Mqtt.MqttClient
  private readonly input: Input
  /** The connection as MQTT.js sees it. */
  private readonly control = new Duplex({
    read() {},
    write: (bytes: Buffer, _encoding, done) => {
      this.output.add(bytes)
      done()
    },
    // The pieces of one packet, which no message may come between.
    writev: (pieces, done) => {
      this.output.add(Buffer.concat(pieces.map(({ chunk }) => chunk)))
      done()
    },
  })
  private hangup: Hangup | undefined = undefined
  private wrote = false

  constructor(
    config: BridgeConfig,
    readonly stream: Duplex,
    limits: () => LimitsConfig,
  ) {
    this.v5 = config.version === 5
    // The echo of a message is longer by its prefix, and is known only by its whole payload.
    const maxSize = (): number => limits().packetSize + MAX_TOPIC_BYTES
    this.input = new Input((frame) => this.take(frame), maxSize)
    this.client = new MqttClient(() => this.control, {
      protocolVersion: config.version,
      clientId: config.clientId,
      username: config.username,
      password: config.password,
      keepalive: Math.ceil(config.keepalive / 1000),
      clean: false,
      properties: this.v5 ? { sessionExpiryInterval: NEVER_EXPIRES, receiveMaximum: limits().unreleased } : undefined,
      connectTimeout: CONNECT_MS,
      reconnectPeriod: 0,
      resubscribe: false,
      writeCache: false,
    })
    this.connected = new Promise((resolve) => this.client.once('connect', resolve))
    this.ended = new Promise((resolve) => stream.on('close', () => setImmediate(() => resolve(this.finish()))))
    this.watch()
  }

  /** Returns why filters were refused, if any were. */
  async subscribe(rules: BridgeRule[]): Promise<string[]> {
    const options = ({ qos }: BridgeRule) => ({ qos, nl: true, rap: true, rh: RETAINED_ONCE })
    const answers = rules.map(
      (rule) =>
        new Promise<ISubackPacket | undefined>((resolve) =>
          this.client.subscribe(rule.topic, options(rule), (_error, _granted, suback) => resolve(suback)),
        ),
    )
    return (await Promise.all(answers)).flatMap((suback, index) => {
      const code = suback?.granted[0] as number
      return isFailure(code) ? [`the broker refused the filter ${rules[index].topic}: ${explainReason(code)}`] : []
    })
  }

  /** A filter that it refuses to drop only brings messages that no rule carries. */
  async unsubscribe(filters: string[]): Promise<void> {
    await this.client.unsubscribeAsync(filters).catch(() => {})
  }

  hangUp(why: string): void {
    if (this.hangup !== undefined || !this.client.connected) return this.fail({ why })
    this.hangup = { why }
    this.output.flush()
    this.stream.resume().end(encode({ cmd: 'disconnect' }, this.v5 ? 5 : 4))
    setTimeout(() => this.stream.destroy(), FAREWELL_MS).unref()
  }

  private watch(): void {
    const { client, stream } = this
    stream.on('data', (chunk: Buffer) => this.read(chunk))
    stream.on('error', (error) => {
      const why = explainLinkError(error)
      this.fail({ why, byRemote: why === CLOSED_BY_BROKER ? {} : undefined })
    })
    client.on('packetreceive', (packet) => {
      if (packet.cmd === 'disconnect') {
        this.hangup = { why: explainDisconnect(packet), byRemote: { reason: packet.reasonCode } }
        stream.destroy()
      }
      if (packet.cmd !== 'connack') return
      this.maxPacketSize = packet.properties?.maximumPacketSize ?? MAX_PACKET_BYTES
      if (connackReason(packet) !== 0) this.fail({ why: explainConnack(packet) })
    })
    client.on('error', ({ message }) => {
      this.fail({ why: /timeout/i.test(message) ? 'the broker does not answer' : `MQTT failed: ${message}` })
    })
  }

  private fail(hangup: Hangup): void {
    this.hangup ??= hangup
    this.stream.destroy()
  }

  private finish(): Hangup {
    this.hangup ??= { why: CLOSED_BY_BROKER, byRemote: {} }
    this.client.end(true)
    this.control.destroy()
    return this.hangup
  }

  private send(bytes: Buffer): boolean {
    this.wrote = true
    return writeTo(this.stream, bytes, () => this.stream.writableLength === 0 && this.onDrained())
  }

  private read(chunk: Buffer): void {
    try {
      this.input.add(chunk)
    } catch (error) {
      this.fail({ why: `what it sent is not valid MQTT (${messageOf(error)})` })
    }
    this.onRead()
    // Traffic both ways shows that the link lives, and a ping would only wait behind it.
    if (this.wrote) this.client.reschedulePing(true)
    this.wrote = false
  }

  private take(frame: Frame): void {
    const type = frame.header >> 4
    if (type !== PUBLISH && frame.end > frame.bytes.length) frame.failHeader('gives a size over message.length.max')
    if (type >= PUBLISH && type <= PUBCOMP) this.onPacket(frame)
    else this.control.push(Buffer.from(frame.bytes.subarray(frame.start, frame.end)))
  }
}
