import { randomBytes, randomInt } from 'node:crypto'
import type { Duplex } from 'node:stream'
import mqttPacket, { type IConnackPacket, type IConnectPacket, type Packet } from 'mqtt-packet'
import { Message } from '../broker/model/message.js'
import { copyBytes } from '../mqtt/bytes.js'
import { encode } from '../mqtt/control.js'
import type { Frame } from '../mqtt/frame.js'
import { DUP, MAX_PACKET_BYTES, PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL, type QoS } from '../mqtt/packet.js'
import { type Content, PublishHead } from '../mqtt/publish-head.js'
import { isFailure, Reason } from '../mqtt/reasons.js'
import { messageOf, UserError } from '../text/user-error.js'
import type { Topic } from '../topics/topic.js'
import { ConnectionError, type DisconnectCause } from './connection-error.js'
import { CLOSED_BY_BROKER, dial, explainConnectionError } from './dial.js'
import { Keepalive } from './keepalive.js'
import { OutputBuffer, writeTo } from './output-buffer.js'
import { PacketSplitter, reasonOf } from './packet-splitter.js'
import { connackReason, explainConnack, explainDisconnect, explainReason } from './refusals.js'
import type { Target } from './target.js'

const KEEPALIVE_SECONDS = 60
const RESPONSE_TIMEOUT_MS = 20_000
const MAX_PACKET_ID = 0xffff
const CLOSE_TIMEOUT_MS = 1000

export interface ConnectOptions {
  clientId?: string
  /** How many seconds the session outlives the connection (on 3.1.1 the broker decides). Unset for a clean session. */
  keepFor?: number
  /** In seconds. */
  keepalive?: number
  receiveMaximum?: number
  maximumPacketSize?: number
  will?: IConnectPacket['will']
  /** Sets the top bit of the protocol level, as Mosquitto's bridges do. */
  bridgeMode?: boolean
}

const head = new PublishHead()
const message = new Message()

/** The MQTT client of the commands and of bridges: one connection, which reads and writes messages in place. */
export class MqttClient {
  readonly output = new OutputBuffer((bytes) => this.write(bytes))
  /** Resolves with the cause if the connection breaks, or with undefined after `close`. */
  readonly ended: Promise<ConnectionError | undefined>
  /**
   * Handles PUBLISH and its acks. Code that replaces this must acknowledge messages and choose their packet ids itself.
   */
  onPacket = (frame: Frame): void => this.handleMessageFlow(frame)
  /** Called when a write has been passed to the network. */
  onWritten: (() => void) | undefined = undefined
  /** The message is valid only during the call. */
  onMessage: (message: Message) => void = () => {}
  /** Called when a published message has its last ack. */
  onAck: (packetId: number, reason: number) => void = () => {}
  /** Called after a read has been handled, and when the socket has room again. */
  onProgress: () => void = () => {}
  /** While false, messages are neither passed on nor acknowledged, so a persistent session keeps them. */
  receiving = true
  /** The ids of received QoS 2 messages that await their PUBREL. Set it to recognise repeats in a resumed session. */
  unreleased: Set<number> | undefined = undefined
  unacknowledged = 0
  limits: NonNullable<IConnackPacket['properties']> = {}
  readonly v5: boolean
  private readonly input: PacketSplitter
  private readonly keepalive = new Keepalive({
    ping: () => void this.ping(),
    onSilence: () => this.fail({ why: 'the broker has stopped answering' }),
    isPaused: () => this.stream.isPaused(),
  })
  /** The requests that await a response, by packet id. CONNECT has 0. */
  private readonly requests = new Map<number, (answer: Packet) => void>()
  private readonly pings: (() => void)[] = []
  private lastId = 0
  private failure: ConnectionError | undefined = undefined
  private state: 'opening' | 'open' | 'closing' = 'opening'

  /** For a PUBLISH over `maxSize`, `onPacket` may get only the start. */
  constructor(
    private readonly target: Target,
    readonly stream: Duplex,
    maxSize?: () => number,
  ) {
    this.v5 = target.version === 5
    this.input = new PacketSplitter((frame) => this.handle(frame), maxSize)
    stream.on('data', (chunk: Buffer) => this.read(chunk))
    stream.on('drain', () => this.onProgress())
    stream.on('error', (error) => this.onStreamFailure(explainConnectionError(error)))
    this.ended = new Promise((resolve) =>
      stream.on('close', () => {
        this.keepalive.stop()
        this.onStreamFailure(CLOSED_BY_BROKER)
        resolve(this.failure)
      }),
    )
  }

  /** With `receiving` false, the messages that wait in a resumed session stay there. */
  static async open(target: Target, options: ConnectOptions = {}, receiving = true): Promise<MqttClient> {
    const client = new MqttClient(target, await dial(target))
    client.receiving = receiving
    const resumed = await client.logIn(options)
    // The broker may still hold a QoS 2 id of an earlier run, and would take a message with that id for a repeat.
    if (resumed) client.lastId = randomInt(MAX_PACKET_ID)
    return client
  }

  /** When the current read arrived, on the monotonic clock. */
  get readAt(): number {
    return this.keepalive.readAt
  }

  /** Returns whether the broker had a session for the client id. */
  async logIn({
    clientId,
    keepFor,
    keepalive = KEEPALIVE_SECONDS,
    will,
    bridgeMode,
    ...limits
  }: ConnectOptions): Promise<boolean> {
    const { version, username, password } = this.target
    const properties = Object.entries({ sessionExpiryInterval: keepFor, ...limits })
    const connect: IConnectPacket & { bridgeMode?: boolean } = {
      cmd: 'connect',
      protocolId: version === 3 ? 'MQIsdp' : 'MQTT',
      protocolVersion: version,
      bridgeMode,
      clientId: clientId ?? `hubctl-${randomBytes(6).toString('hex')}`,
      clean: keepFor === undefined,
      keepalive,
      will,
      username,
      password: username === undefined || password === undefined ? undefined : Buffer.from(password),
      properties: Object.fromEntries(properties.filter(([, value]) => value !== undefined)),
    }
    const connack = await this.request(connect)
    if (connack.cmd !== 'connack') throw this.fail({ why: 'what answered is not an MQTT broker' })
    const reason = connackReason(connack)
    if (reason !== 0) throw this.fail({ why: explainConnack(connack), byRemote: { reason } })
    this.limits = connack.properties ?? {}
    if (this.stream.destroyed) return connack.sessionPresent
    this.state = 'open'
    this.keepalive.start(1000 * (this.limits.serverKeepAlive || keepalive))
    return connack.sessionPresent
  }

  /** How many more QoS 1 or 2 messages the broker's Receive Maximum allows now. */
  get room(): number {
    return (this.limits.receiveMaximum ?? MAX_PACKET_ID) - this.unacknowledged
  }

  /**
   * Appends a PUBLISH to `output`, and returns its packet id. Throws if it exceeds a limit that the broker announced.
   */
  publish(topic: Topic, header: number, content: Content): number {
    const { output, limits } = this
    const qos = (header >> 1) & 3
    const size = head.reset(header, this.v5, topic).measure(content)
    const largest = limits.maximumPacketSize ?? MAX_PACKET_BYTES
    if (size > largest) throw new UserError(`The message takes ${size} bytes, and the broker allows ${largest}`)
    if (qos > (limits.maximumQoS ?? 2)) throw new UserError(`The broker allows no QoS above ${limits.maximumQoS}`)
    if (header & 1 && limits.retainAvailable === false) throw new UserError('The broker retains no messages')
    head.packetId = qos === 0 ? 0 : this.nextId()
    if (qos !== 0) this.unacknowledged++
    const at = output.reserve(size)
    copyBytes(content.bytes, content.payloadStart, content.end, output.bytes, head.write(content, output.bytes, at))
    return head.packetId
  }

  async subscribe(filters: string[], qos: QoS, retainAsPublished = false): Promise<void> {
    const subscriptions = filters.map((topic) => ({ topic, qos, rap: retainAsPublished }))
    const suback = await this.request({ cmd: 'subscribe', messageId: this.nextId(), subscriptions })
    if (suback.cmd !== 'suback')
      throw this.fail({ why: `the broker answered SUBSCRIBE with ${suback.cmd.toUpperCase()}` })
    const codes = suback.granted as number[]
    const refused = codes.findIndex(isFailure)
    if (refused < 0) return
    throw new UserError(
      `The broker refused the filter ${filters[refused]}: ${explainReason(codes[refused])}`,
      "Check this user's sub permits. If the broker is hubctl, `hubctl doctor` names the rule.",
    )
  }

  async unsubscribe(filters: string[]): Promise<void> {
    await this.request({ cmd: 'unsubscribe', messageId: this.nextId(), unsubscriptions: filters })
  }

  /** Resolves once the broker has read all that was sent. */
  roundTrip(): Promise<void> {
    return this.withTimeout(this.ping())
  }

  /** Like `roundTrip`, but with no time limit. The promise stays pending if the connection ends. */
  ping(): Promise<void> {
    this.send({ cmd: 'pingreq' })
    return new Promise((resolve) => this.pings.push(resolve))
  }

  /** Sends a packet, and resolves with the answer that has its packet id. */
  request(packet: Packet): Promise<Packet> {
    this.send(packet)
    return this.withTimeout(new Promise((resolve) => this.requests.set(packet.messageId ?? 0, resolve)))
  }

  /** With `leaveWill` it sends no DISCONNECT, so that the broker publishes the will. */
  async close(leaveWill = false): Promise<void> {
    const { state, stream } = this
    this.state = 'closing'
    if (state === 'opening') stream.destroy()
    else if (state === 'open' && !stream.destroyed) {
      if (!leaveWill) this.output.add(encode({ cmd: 'disconnect' }, this.target.version))
      this.output.flush()
      stream.resume().end()
      setTimeout(() => stream.destroy(), CLOSE_TIMEOUT_MS).unref()
    }
    await this.ended
  }

  /** Ends the connection immediately. Only the first cause is kept. */
  fail(cause: DisconnectCause): ConnectionError | undefined {
    if (this.state !== 'closing')
      this.failure ??= new ConnectionError(cause, this.target.shown, this.state === 'opening')
    this.stream.destroy()
    return this.failure
  }

  private onStreamFailure(why: string): void {
    this.fail({ why, byRemote: why === CLOSED_BY_BROKER ? {} : undefined })
  }

  private nextId(): number {
    this.lastId = (this.lastId % MAX_PACKET_ID) + 1
    return this.lastId
  }

  private withTimeout<Answer>(answer: Promise<Answer>): Promise<Answer> {
    const timer = setTimeout(
      () => this.fail({ why: `no answer came within ${RESPONSE_TIMEOUT_MS / 1000} s` }),
      RESPONSE_TIMEOUT_MS,
    )
    return new Promise<Answer>((resolve, reject) => {
      answer.then(resolve)
      this.ended.then(reject)
    }).finally(() => clearTimeout(timer))
  }

  private send(packet: Packet): void {
    this.output.add(encode(packet, this.target.version))
    this.output.flush()
  }

  private write(bytes: Buffer): boolean {
    this.keepalive.wroteAt = performance.now()
    return writeTo(this.stream, bytes, this.onWritten)
  }

  private read(chunk: Buffer): void {
    if (this.state === 'closing') return
    this.keepalive.readAt = performance.now()
    try {
      this.input.add(chunk)
    } catch (error) {
      this.fail({
        why: `what it sent is not valid MQTT (${messageOf(error)})`,
        fix: "Check the URL's scheme and port.",
      })
    }
    this.onProgress()
    this.output.flush()
  }

  private handle(frame: Frame): void {
    const type = frame.header >> 4
    if (type !== PUBLISH && frame.end > frame.bytes.length) frame.failHeader('gives a size over message.length.max')
    const requested = type === PUBACK && this.requests.size > 0 && this.requests.has(frame.bytes.readUInt16BE(frame.at))
    if (type >= PUBLISH && type <= PUBCOMP && !requested) this.onPacket(frame)
    else this.control(frame)
  }

  private handleMessageFlow(frame: Frame): void {
    const type = frame.header >> 4
    if (type !== PUBLISH) return this.acknowledged(type, frame.packetId(), reasonOf(frame))
    if (!this.receiving) return
    message.read(frame, this.v5)
    const { qos, packetId } = message
    if (qos !== 0) this.output.ack(qos === 1 ? PUBACK : PUBREC, packetId)
    if (qos === 2) {
      if (this.unreleased?.has(packetId) && message.header & DUP) return
      this.unreleased?.add(packetId)
    }
    this.onMessage(message)
  }

  private acknowledged(type: number, packetId: number, reason: number): void {
    if (type === PUBREL) {
      this.unreleased?.delete(packetId)
      this.output.ack(PUBCOMP, packetId)
    } else if (type === PUBREC && !isFailure(reason)) this.output.ack(PUBREL, packetId)
    else {
      this.unacknowledged--
      this.onAck(packetId, type === PUBCOMP ? Reason.success : reason)
    }
  }

  private control({ bytes, start, end }: Frame): void {
    const parser = mqttPacket.parser({ protocolVersion: this.target.version })
    parser.on('packet', (packet) => this.handleResponse(packet))
    parser.parse(bytes.subarray(start, end))
  }

  private handleResponse(packet: Packet): void {
    const { messageId = 0 } = packet
    if (packet.cmd === 'disconnect')
      this.fail({ why: explainDisconnect(packet), byRemote: { reason: packet.reasonCode } })
    else if (packet.cmd === 'pingresp') this.pings.shift()?.()
    else {
      this.requests.get(messageId)?.(packet)
      this.requests.delete(messageId)
    }
  }
}
