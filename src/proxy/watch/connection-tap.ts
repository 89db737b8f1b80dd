import type { IConnackPacket, IDisconnectPacket, IPubackPacket, Packet } from 'mqtt-packet'
import { PacketSplitter, reasonOf } from '../../client/packet-splitter.js'
import { connackReason } from '../../client/refusals.js'
import { readConnect, readVersion } from '../../mqtt/connect.js'
import { decodeLeniently } from '../../mqtt/control.js'
import { foreignProtocol } from '../../mqtt/foreign.js'
import type { Frame } from '../../mqtt/frame.js'
import * as Type from '../../mqtt/packet.js'
import { DeliveredPublish, Publish } from '../../mqtt/publish.js'
import { isFailure, ProtocolFault, Reason } from '../../mqtt/reasons.js'
import { describeFrame } from '../../observe/trace/packets.js'
import { mayBeBirthOrDeath } from '../../payload/sparkplug/topic.js'
import { isoTime } from '../../text/phrases.js'
import type { Direction, LinkEnd, Tap } from '../link.js'
import { disconnectOf, inferEnding, JUST_BEFORE_MS, refusalOf, takenOverFrom } from './endings.js'
import { describeLogin, type Login } from './login.js'
import { type JoinContext, MAX_PAYLOAD_BYTES, type MessageJoin } from './message-join.js'
import { HASHED_BYTES } from './message-key.js'
import { PublishReader } from './publish-reader.js'
import { SubscriptionRequests } from './subscription-requests.js'
import { willKey } from './unseen-senders.js'
import type { Ending, WatchedConnection } from './watched.js'

const { PUBLISH, PUBACK, PUBREC, PUBCOMP } = Type
const DISCONNECT_WITH_WILL = 0x04
const MAX_WHOLE_BYTES = MAX_PAYLOAD_BYTES + 64 * 1024
/** Of a PUBLISH that is not kept whole: enough for its key, after any usual topic and properties. */
const HEAD_BYTES = 2 * HASHED_BYTES
const [published, delivered] = [new Publish(), new DeliveredPublish()]

export interface TapContext extends JoinContext {
  join: MessageJoin
  /** By client id: the connection that last sent CONNECT and has no answer yet, and the one that is logged in. */
  loggingIn: Map<string, ConnectionTap>
  loggedIn: Map<string, ConnectionTap>
  wantsPackets(): boolean
}

/** Reads the packets of one connection, both ways, and turns them into events. It never changes the bytes. */
export class ConnectionTap implements Tap {
  /** When the client's last bytes came. */
  heardAt = performance.now()
  private now = 0
  /** Unset once that direction's bytes are no longer MQTT. */
  private readonly splitters: Record<Direction, PacketSplitter | undefined> = {
    in: this.splitter('in'),
    out: this.splitter('out'),
  }
  private readonly publishes = new PublishReader(published)
  private readonly deliveries = new PublishReader(delivered)
  private readonly subscriptions: SubscriptionRequests
  private connect: Login | undefined = undefined
  private will: { key: number; retain: boolean } | undefined = undefined
  /** A client may send CONNECT, its messages and DISCONNECT without waiting for an answer. */
  private earlyDisconnect: IDisconnectPacket | undefined = undefined
  private hasSpoken = false
  private lastType = 0
  private lastSize = 0
  /** What was wrong with the client's last packet. A broker may put up with it, so it counts only if the broker closes. */
  private fault: Ending | undefined = undefined
  private faultAt = 0

  constructor(
    private readonly context: TapContext,
    readonly connection: WatchedConnection,
  ) {
    this.subscriptions = new SubscriptionRequests(context, connection)
  }

  get awaitsConnack(): boolean {
    return this.lastType !== 0 && this.connection.session === undefined && this.connection.ending === undefined
  }

  bytes(direction: Direction, chunk: Buffer): void {
    this.now = performance.now()
    if (direction === 'out') this.context.owed.brokerHeardAt = this.now
    else {
      this.heardAt = this.now
      if (!this.hasSpoken) this.checkProtocol(chunk)
    }
    try {
      this.splitters[direction]?.add(chunk)
    } catch (error) {
      // With a broken length, nobody can tell where the next packet begins.
      this.splitters[direction] = undefined
      this.noteFault(direction, error)
      const { who } = this.connection
      this.context.lines.add({ type: 'gap', ...who, reason: 'unreadable', until: isoTime(Date.now()) })
    }
  }

  ended(end: LinkEnd): void {
    const { connection, lastType: type, lastSize: size, fault } = this
    const { who, session, keepalive } = connection
    this.now = performance.now()
    if (end.by === 'broker') this.context.owed.brokerHeardAt = this.now
    // A port scan, a health check, or a CONNECT that a fault kept from the broker.
    if ((end.by === 'client' || end.by === 'fault') && !this.hasSpoken) return
    if (end.by === 'client' && this.earlyDisconnect !== undefined) return
    const last = { type, size, topic: type === PUBLISH ? this.publishes.lastTopic : undefined }
    const rival = session && this.context.loggingIn.get(who.clientId ?? '')?.connection.who.address
    const silentMs = this.now - this.heardAt
    this.finish(inferEnding(end, { loggedIn: session !== undefined, keepalive, silentMs, last, fault, rival }))
  }

  /** In a flood, large messages that will only be counted are not copied. */
  private splitter(direction: Direction): PacketSplitter {
    const wantsWhole = ({ header }: Frame): boolean =>
      header >> 4 !== PUBLISH ||
      (direction === 'in' ? this.context.budget.admits(this.connection) : !this.context.budget.thinning)
    const maxSize = (frame: Frame): number => (wantsWhole(frame) ? MAX_WHOLE_BYTES : HEAD_BYTES)
    return new PacketSplitter((frame) => this.take(direction, frame), maxSize, HEAD_BYTES)
  }

  private checkProtocol(chunk: Buffer): void {
    this.hasSpoken = true
    const reason = foreignProtocol(chunk[0], chunk[1])
    if (reason === undefined) return
    this.fault = { code: 'wrong-transport', reason }
    this.splitters.in = undefined
  }

  private take(direction: Direction, frame: Frame): void {
    const type = frame.header >> 4
    try {
      if (this.context.wantsPackets()) this.showPacket(direction, frame)
      if (direction === 'out') return this.fromBroker(type, frame)
      if (this.fault !== undefined && this.now - this.faultAt > JUST_BEFORE_MS) this.fault = undefined
      if (this.fault === undefined) this.faultAt = this.now
      this.lastType = type
      this.lastSize = frame.end - frame.start
      this.fromClient(type, frame)
    } catch (error) {
      this.noteFault(direction, error)
    }
  }

  private noteFault(direction: Direction, error: unknown): void {
    // mqtt-packet throws errors of its own for some malformed packets.
    const known = error instanceof ProtocolFault
    const code = known && error.reason === Reason.unsupportedVersion ? 'unsupported-version' : 'malformed-packet'
    const reason = known ? error.message : `${Type.PACKET_NAMES[this.lastType]}: it cannot be read`
    // The first reader to fail on a packet says it best.
    if (direction === 'in') this.fault ??= { code, reason }
    else this.connection.unreadableAt = this.splitters.out ? this.now : Number.POSITIVE_INFINITY
  }

  private showPacket(direction: Direction, frame: Frame): void {
    const { budget, lines } = this.context
    const { connection } = this
    if (!budget.admits(connection)) return budget.leaveOut()
    budget.spend(connection, 2)
    lines.add(describeFrame(connection.who, connection.version, direction, frame, frame.bytes.length))
  }

  private fromClient(type: number, frame: Frame): void {
    const { connection } = this
    if (connection.ending !== undefined) return
    if (type === PUBLISH) this.takePublish(frame)
    else if (type === PUBACK || type === PUBREC || type === PUBCOMP) this.takeAcknowledgement(type, frame)
    else if (type === Type.CONNECT) this.takeConnect(frame)
    else if (type === Type.SUBSCRIBE) this.subscriptions.requested(this.decode(frame))
    else if (type === Type.UNSUBSCRIBE) this.subscriptions.withdrawn(this.decode(frame))
    else if (type === Type.DISCONNECT) this.takeDisconnect(this.decode(frame))
    else if (type !== Type.PINGREQ) this.decode(frame)
  }

  private fromBroker(type: number, frame: Frame): void {
    const { connection } = this
    // A client that leaves at once may still be answered.
    if (type === PUBACK || type === PUBREC || type === PUBCOMP) return this.takeAnswer(type, frame)
    if (connection.ending !== undefined) return
    if (type === PUBLISH) this.takeDelivery(frame)
    else if (type === Type.CONNACK) this.takeConnack(frame)
    else if (type === Type.SUBACK) this.subscriptions.answered(this.decode(frame), this.connect?.bridgeMode === true)
    else if (type === Type.DISCONNECT) {
      const ending = disconnectOf(this.decode(frame))
      const { fault } = this
      this.finish(fault?.code === ending.code ? { ...ending, reason: `${ending.reason}. ${fault.reason}` } : ending)
    }
  }

  private decode<Decoded extends Packet>(frame: Frame, version = this.connection.version): Decoded {
    if (frame.end > frame.bytes.length) frame.failHeader('announces more than the proxy reads of one packet')
    return decodeLeniently(frame, version)
  }

  private takePublish(frame: Frame): void {
    const { budget, join } = this.context
    const { connection } = this
    const topic = this.publishes.read(frame, connection.version === 5)
    if (!budget.admits(connection) && !mayBeBirthOrDeath(topic)) return budget.leaveOutPublish(connection, topic)
    const fault = topic.check()
    if (fault !== undefined) frame.fail('topic', fault, undefined, published.topic.start)
    join.published(connection, published, topic, this.now)
  }

  private takeDelivery(frame: Frame): void {
    const { connection, now } = this
    const topic = this.deliveries.read(frame, connection.version === 5)
    connection.lastSentAt = now
    if (delivered.qos !== 0 && connection.inflight++ === 0) connection.inflightSince = now
    this.context.join.delivered(connection, delivered, topic, now)
  }

  private takeAnswer(type: number, frame: Frame): void {
    const { unanswered } = this.connection
    if (unanswered.size === 0) return
    const packetId = frame.packetId()
    const message = unanswered.get(packetId)
    if (message === undefined) return
    const reason = reasonOf(frame)
    if (type !== PUBREC || isFailure(reason)) unanswered.delete(packetId)
    const said = isFailure(reason) ? this.decode<IPubackPacket>(frame).properties?.reasonString : undefined
    // A broker may wait for PUBREL before it passes a message on.
    if (type === PUBCOMP) message.acceptedAt = this.now
    else this.context.join.answered(message, type, reason, said, this.now)
  }

  private takeAcknowledgement(type: number, frame: Frame): void {
    const { connection, now } = this
    const packetId = frame.packetId()
    const reason = reasonOf(frame)
    if (type !== PUBREC || isFailure(reason)) connection.inflight = Math.max(0, connection.inflight - 1)
    connection.inflightSince = now
    const recipient = connection.unacknowledged.size === 0 ? undefined : connection.unacknowledged.get(packetId)
    if (recipient === undefined) return
    connection.unacknowledged.delete(packetId)
    this.context.join.acknowledged(recipient, reason, now)
  }

  private takeConnect(frame: Frame): void {
    const { connection } = this
    if (this.connect !== undefined) frame.failHeader('repeats CONNECT', Reason.protocolError) // [MQTT-3.1.0-2]
    connection.version = readVersion(frame)
    const { will, password, ...connect } = readConnect(frame, connection.version)
    const { clientId, username, properties } = connect
    this.connect = connect
    this.will = will && { key: willKey(will), retain: will.retain }
    if (will)
      connection.will = {
        topic: will.topic,
        payload: will.topic.startsWith('spBv1.0/') ? will.payload.toString('base64') : '',
      }
    connection.maxPacketSize = properties?.maximumPacketSize ?? Number.POSITIVE_INFINITY
    connection.who = { clientId: clientId || undefined, username, address: connection.who.address }
    if (clientId) this.context.loggingIn.set(clientId, this)
  }

  private takeConnack(frame: Frame): void {
    const { sessions, loggedIn, lines } = this.context
    const { connection, connect } = this
    if (connection.session !== undefined) return
    // A broker without 5.0 refuses in the older layout.
    const connack = this.decode<IConnackPacket>(frame, frame.end - frame.at === 2 ? 4 : 5)
    if (connackReason(connack) !== Reason.success) return this.finish(refusalOf(connack))
    const facts = describeLogin(connection, connect, connack, sessions)
    const { clientId } = facts
    connection.who = { ...connection.who, clientId }
    connection.from = undefined
    connection.keepalive = facts.keepalive
    connection.persistent = facts.expiry !== 0
    loggedIn.get(clientId)?.finish(takenOverFrom(connection.who.address))
    loggedIn.set(clientId, this)
    this.stopLoggingIn()
    connection.session = sessions.open(connection, clientId, facts.resumed)
    lines.add(facts)
    if (this.earlyDisconnect !== undefined) this.takeDisconnect(this.earlyDisconnect)
  }

  private takeDisconnect(packet: IDisconnectPacket): void {
    const { reasonCode = 0, properties } = packet
    this.earlyDisconnect = this.connection.session === undefined ? packet : undefined
    if (this.earlyDisconnect !== undefined) return this.stopLoggingIn()
    if (reasonCode === Reason.success) this.will = undefined
    if (properties?.sessionExpiryInterval === 0) this.connection.persistent = false
    const how = reasonCode === DISCONNECT_WITH_WILL ? ', asking for its will' : ''
    this.finish({ code: 'disconnect', reason: `it sent DISCONNECT${how}` })
  }

  private stopLoggingIn(): void {
    const { loggingIn } = this.context
    const { clientId = '' } = this.connection.who
    if (loggingIn.get(clientId) === this) loggingIn.delete(clientId)
  }

  private finish(ending: Ending): void {
    const { sessions, loggedIn, lines, owed, unseen } = this.context
    const { connection, will } = this
    const { who, session, listener, lastSentAt } = connection
    const now = performance.now()
    if (connection.ending !== undefined) return
    if (session !== undefined && ending.code === 'disconnect') owed.judgeLeaving(session, now)
    connection.ending = ending
    this.stopLoggingIn()
    if (session === undefined) return lines.add({ type: 'refused', ...who, ...ending, listener })
    if (will !== undefined) unseen.expectWill(connection, will.key, will.retain)
    const { lastSize: size, lastTopic: topic } = this.deliveries
    const lastSent = size === 0 ? undefined : { topic, size, justBefore: now - lastSentAt <= JUST_BEFORE_MS }
    const connectedMs = Math.round(now - connection.openedAt)
    lines.add({ type: 'disconnected', ...who, ...ending, connectedMs, waiting: 0, lastSent })
    // The broker sends these again if the session is resumed.
    for (const recipient of connection.unacknowledged.values()) owed.add(Object.assign(recipient, { dueOn: undefined }))
    connection.unacknowledged.clear()
    loggedIn.delete(session.clientId)
    sessions.close(session, connection.persistent)
  }
}
