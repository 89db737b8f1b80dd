import { randomBytes } from 'node:crypto'
import type { Duplex } from 'node:stream'
import mqttPacket, { type IConnackPacket, type Packet } from 'mqtt-packet'
import { Message } from '../broker/message.js'
import { copyBytes } from '../mqtt/bytes.js'
import { encode } from '../mqtt/control.js'
import type { Frame } from '../mqtt/frame.js'
import { MAX_PACKET_BYTES, PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL, type QoS } from '../mqtt/packet.js'
import { type Content, PublishHead } from '../mqtt/publish-head.js'
import { isFailure, Reason } from '../mqtt/reasons.js'
import { messageOf, UserError } from '../text/user-error.js'
import type { Topic } from '../topics/topic.js'
import { CLOSED_BY_BROKER, dial, explainLinkError, NOTHING_LISTENS, UNTRUSTED } from './dial.js'
import { Input, reasonOf } from './input.js'
import { Output, writeTo } from './output.js'
import { connackReason, explainConnack, explainDisconnect, explainReason } from './refusals.js'
import type { Target } from './target.js'

const KEEPALIVE_SECONDS = 60
const ANSWER_MS = 20_000
const MAX_PACKET_ID = 0xffff
const OPENING_FIXES: Record<string, string | undefined> = {
  [CLOSED_BY_BROKER]: 'That port may want mqtts://, ws:// or wss://, or an old broker --protocol 3.1.1.',
  [NOTHING_LISTENS]: 'Start a broker with `hubctl serve`, or name another with --url.',
  [UNTRUSTED]: 'Name the PEM file with --ca.',
}
const LOGIN_FIXES: Record<number, string | undefined> = {
  [Reason.unsupportedVersion]: 'Try --protocol 3.1.1.',
  [Reason.badCredentials]: 'Give --username, and the password in HUBCTL_PASSWORD.',
  [Reason.notAuthorized]: 'Check --username, the password in HUBCTL_PASSWORD, and that the client id is free.',
}

export interface LinkOptions {
  clientId?: string
  /** For how many seconds the session outlives the connection (3.1.1 leaves that to the broker). None: a clean one. */
  keepFor?: number
}

const head = new PublishHead()
const message = new Message()

/** One connection of a client command. It starts faster than MQTT.js, and reads and writes messages in place. */
export class Link {
  readonly output = new Output((bytes) => writeTo(this.stream, bytes))
  /** Resolves with the cause if the connection breaks, or with nothing after `close`. */
  readonly ended: Promise<UserError | undefined>
  /** The message is valid only during the call. */
  onMessage: (message: Message) => void = () => {}
  /** The exchange for one published message is over. */
  onAck: (packetId: number, reason: number) => void = () => {}
  /** A read has been handled, or the socket has room again. */
  onProgress: () => void = () => {}
  /** When the current read came, on the monotonic clock. */
  readAt = 0
  unacknowledged = 0
  limits: NonNullable<IConnackPacket['properties']> = {}
  readonly v5: boolean
  private readonly input = new Input((frame) => this.handle(frame))
  private answer: ((packet: Packet) => void) | undefined = undefined
  private lastId = 0
  private failure: UserError | undefined = undefined
  private state: 'opening' | 'open' | 'closing' = 'opening'
  private pinger: NodeJS.Timeout | undefined = undefined

  private constructor(
    private readonly target: Target,
    readonly stream: Duplex,
  ) {
    this.v5 = target.version === 5
    stream.on('data', (chunk: Buffer) => this.read(chunk))
    stream.on('drain', () => this.onProgress())
    stream.on('error', (error) => this.fail(explainLinkError(error)))
    this.ended = new Promise((resolve) =>
      stream.on('close', () => {
        clearInterval(this.pinger)
        if (this.state !== 'closing') this.fail(CLOSED_BY_BROKER)
        resolve(this.failure)
      }),
    )
  }

  static async open(target: Target, { clientId, keepFor }: LinkOptions = {}): Promise<Link> {
    const { version, username, password } = target
    const link = new Link(target, await dial(target))
    const connack = await link.ask({
      cmd: 'connect',
      protocolId: version === 3 ? 'MQIsdp' : 'MQTT',
      protocolVersion: version,
      clientId: clientId ?? `hubctl-${randomBytes(6).toString('hex')}`,
      clean: keepFor === undefined,
      keepalive: KEEPALIVE_SECONDS,
      username,
      password: username === undefined || password === undefined ? undefined : Buffer.from(password),
      properties: keepFor === undefined ? undefined : { sessionExpiryInterval: keepFor },
    })
    if (connack.cmd !== 'connack') throw link.fail('what answered is not an MQTT broker')
    if (connackReason(connack) !== 0) throw link.fail(explainConnack(connack), LOGIN_FIXES[connackReason(connack)])
    link.limits = connack.properties ?? {}
    link.state = 'open'
    link.keepAlive(1000 * (link.limits.serverKeepAlive || KEEPALIVE_SECONDS))
    return link
  }

  /** How many more messages of QoS 1 or 2 the broker takes now. */
  get room(): number {
    return (this.limits.receiveMaximum ?? MAX_PACKET_ID) - this.unacknowledged
  }

  /** Returns the packet id. The packet is the last in `output`. Throws if the broker has said that it takes none such. */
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

  async subscribe(filters: string[], qos: QoS): Promise<void> {
    const subscriptions = filters.map((topic) => ({ topic, qos }))
    const suback = await this.ask({ cmd: 'subscribe', messageId: this.nextId(), subscriptions })
    if (suback.cmd !== 'suback') throw this.fail(`the broker answered SUBSCRIBE with ${suback.cmd.toUpperCase()}`)
    const codes = suback.granted as number[]
    const refused = codes.findIndex(isFailure)
    if (refused < 0) return
    throw new UserError(
      `The broker refused the filter ${filters[refused]}: ${explainReason(codes[refused])}`,
      "Check this user's sub permits. If the broker is hubctl, `hubctl doctor` names the rule.",
    )
  }

  /** Resolves once the broker has read all that was sent. */
  async roundTrip(): Promise<void> {
    await this.ask({ cmd: 'pingreq' })
  }

  async close(): Promise<void> {
    if (this.state === 'open' && !this.stream.destroyed) {
      this.state = 'closing'
      this.output.flush()
      this.stream.resume().end(encode({ cmd: 'disconnect' }, this.target.version))
      setTimeout(() => this.stream.destroy(), 1000).unref()
    }
    await this.ended
  }

  private nextId(): number {
    this.lastId = (this.lastId % MAX_PACKET_ID) + 1
    return this.lastId
  }

  private async ask(packet: Packet): Promise<Packet> {
    const timer = setTimeout(() => this.fail(`no answer came within ${ANSWER_MS / 1000} s`), ANSWER_MS)
    this.output.add(encode(packet, this.target.version))
    this.output.flush()
    return new Promise<Packet>((resolve, reject) => {
      this.answer = (answer) => (answer.cmd === 'pingresp') === (packet.cmd === 'pingreq') && resolve(answer)
      this.ended.then(reject)
    }).finally(() => clearTimeout(timer))
  }

  private keepAlive(interval: number): void {
    this.pinger = setInterval(() => {
      const silent = performance.now() - this.readAt > 2 * interval && !this.stream.isPaused()
      if (silent) this.fail('the broker has stopped answering')
      else this.output.add(encode({ cmd: 'pingreq' }, this.target.version))
    }, interval / 2)
  }

  private fail(why: string, fix?: string): UserError | undefined {
    const what = this.state === 'opening' ? 'Cannot connect to' : 'Lost the connection to'
    const hint = (this.state === 'opening' && OPENING_FIXES[why]) || fix
    if (this.state !== 'closing') this.failure ??= new UserError(`${what} ${this.target.shown}: ${why}`, hint)
    this.stream.destroy()
    return this.failure
  }

  private read(chunk: Buffer): void {
    if (this.state === 'closing') return
    this.readAt = performance.now()
    try {
      this.input.add(chunk)
    } catch (error) {
      this.fail(`what it sent is not valid MQTT (${messageOf(error)})`, "Check the URL's scheme and port.")
    }
    this.onProgress()
    this.output.flush()
  }

  private handle(frame: Frame): void {
    const type = frame.header >> 4
    if (type === PUBLISH) {
      message.read(frame, this.v5)
      if (message.qos !== 0) this.output.ack(message.qos === 1 ? PUBACK : PUBREC, message.packetId)
      this.onMessage(message)
    } else if (type >= PUBACK && type <= PUBCOMP) this.acknowledged(type, frame.packetId(), reasonOf(frame))
    else this.control(frame)
  }

  private acknowledged(type: number, packetId: number, reason: number): void {
    if (type === PUBREL) this.output.ack(PUBCOMP, packetId)
    else if (type === PUBREC && !isFailure(reason)) this.output.ack(PUBREL, packetId)
    else {
      this.unacknowledged--
      this.onAck(packetId, type === PUBCOMP ? Reason.success : reason)
    }
  }

  private control({ bytes, start, end }: Frame): void {
    const parser = mqttPacket.parser({ protocolVersion: this.target.version })
    parser.on('packet', (packet) =>
      packet.cmd === 'disconnect' ? this.fail(explainDisconnect(packet)) : this.answer?.(packet),
    )
    parser.parse(bytes.subarray(start, end))
  }
}
