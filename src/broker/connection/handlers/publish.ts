import type { Config } from '../../../config/config.js'
import { readAckReason } from '../../../mqtt/control.js'
import type { Frame } from '../../../mqtt/frame.js'
import { PUBACK, PUBCOMP, PUBREC } from '../../../mqtt/packet.js'
import { isFailure, Reason } from '../../../mqtt/reasons.js'
import { checkReceipt } from '../../cluster/stale-receipts.js'
import type { Counters } from '../../model/counters.js'
import { DROPS } from '../../model/drops.js'
import { EndConnection } from '../../model/endings.js'
import { Message } from '../../model/message.js'
import type { ClusterPort } from '../../ports/cluster.js'
import type { Plan } from '../../routing/plan.js'
import type { RecentTopics } from '../../routing/recent-topics.js'
import type { Router } from '../../routing/router.js'
import type { UnsavedReceipts } from '../../routing/unsaved-receipts.js'
import type { MessageIds } from '../../runtime/message-ids.js'
import type { Turn } from '../../runtime/turn.js'
import type { Session } from '../../session/session.js'
import { IncomingAliases } from '../aliases.js'
import type { Connection } from '../connection.js'

const message = new Message()

export interface PublishContext {
  readonly cluster: ClusterPort
  readonly config: Config
  readonly counters: Counters
  readonly ids: MessageIds
  readonly recentTopics: RecentTopics
  readonly router: Pick<Router, 'receive' | 'refuse'>
  readonly turn: Turn
  readonly unsavedReceipts: UnsavedReceipts
}

export function onPublish(context: PublishContext, connection: Connection, session: Session, frame: Frame): void {
  const { writer } = connection
  message.readFields(frame, writer.v5)
  const { qos, packetId } = message
  if (message.aliasAt !== 0) {
    message.checkTopic(frame)
    connection.aliases ??= new IncomingAliases()
    connection.aliases.resolve(message, frame, context.turn.arena)
    context.turn.spent += message.topic.size >> 6
  }
  const recent = context.recentTopics.find(message.topic)
  // A recent topic was checked when it first came.
  if (recent === undefined) message.checkTopic(frame)
  if (qos !== 0 && connection.cutOffRefusalEnd > writer.bytesSent) preventOvertaking(context)
  const savesReceipt = qos === 2 && session.stored
  const checksum = savesReceipt && context.cluster.peers !== undefined ? checkReceipt(session, message) : undefined
  if (qos === 2 && !isNew(context, connection, session, packetId)) return
  message.origin = connection.origin
  session.published++
  const { rate } = context.config.limits
  const { router, ids, unsavedReceipts } = context
  if (savesReceipt) unsavedReceipts.begin(ids.last + 1)
  const plan =
    rate !== undefined && overRate(context, connection, rate)
      ? router.refuse(message, 'rate-limit', session)
      : router.receive(message, session, recent)
  if (savesReceipt) unsavedReceipts.end(ids.last)
  if (qos !== 0) acknowledge(connection, session, plan, qos, packetId, checksum)
}

/**
 * A refusal can wait behind a commit for as long as NATS is slow. A client that gives up meanwhile sends the refused
 * message again, so no later one may be accepted before it. [MQTT-4.6.0-5]
 */
function preventOvertaking({ cluster }: PublishContext): void {
  if (cluster.leased)
    throw new EndConnection('publish-refused', `an earlier publish was refused: ${DROPS['cut-off'].sentence}`)
}

/** A QoS 2 message is routed when it first arrives. Until PUBREL, its id marks duplicates. [MQTT-4.3.3-10] */
function isNew(context: PublishContext, connection: Connection, session: Session, packetId: number): boolean {
  const { unreleased } = context.config.limits
  if (session.awaitingPubrel.has(packetId)) {
    connection.writer.ack(PUBREC, packetId, Reason.success)
    return false
  }
  const { size, hasRoom } = session.awaitingPubrel
  if (size < unreleased && hasRoom) return true
  if (size < unreleased)
    throw new EndConnection('state-limit', `there is no memory for over ${size} QoS 2 packet ids (limits.state)`)
  throw new EndConnection('unreleased-limit', `over ${unreleased} QoS 2 messages await PUBREL (limits.unreleased)`)
}

/** Allows a burst of one second's worth. */
function overRate(context: PublishContext, connection: Connection, rate: number): boolean {
  const { now } = context.turn
  if (connection.bridge !== undefined) return false
  const due = Math.max(connection.nextPublishAt, now)
  if (due - now >= 1000 - 1e-6) return true
  connection.nextPublishAt = due + 1000 / rate
  return false
}

function acknowledge(
  connection: Connection,
  session: Session,
  plan: Plan,
  qos: number,
  packetId: number,
  checksum: number | undefined,
): void {
  const { writer } = connection
  const { failure } = plan
  const reason = failure === undefined ? Reason.success : (DROPS[failure].reason ?? Reason.unspecified)
  if (failure !== undefined && reason === Reason.quotaExceeded && !writer.v5) {
    // 3.1.1 has no negative acknowledgement, and a normal one would confirm a message that was not kept.
    const { sentence, key } = DROPS[failure]
    throw new EndConnection('publish-refused', `its publish was refused: ${sentence} (${key})`)
  }
  const awaitsRelease = qos === 2 && !(writer.v5 && isFailure(reason))
  if (awaitsRelease) session.awaitingPubrel.add(packetId, checksum)
  if (awaitsRelease && session.stored) writer.holdForCommit()
  else if (plan.stored) writer.holdWhilePending()
  writer.ack(qos === 1 ? PUBACK : PUBREC, packetId, reason)
  if (failure === 'cut-off') connection.cutOffRefusalEnd = writer.bytesAdded
}

export function onRelease(context: PublishContext, { writer }: Connection, session: Session, frame: Frame): void {
  const packetId = frame.packetId()
  readAckReason(frame, writer.v5)
  const known = session.awaitingPubrel.delete(packetId)
  if (!known) context.counters.strayAcks[frame.header >> 4]++
  else if (session.stored) writer.holdForCommit()
  writer.ack(PUBCOMP, packetId, known ? Reason.success : Reason.packetIdNotFound)
}

/** PUBACK, PUBREC or PUBCOMP. */
export function onAck({ writer }: Connection, session: Session, frame: Frame): void {
  const packetId = frame.packetId()
  if (!session.deliveryQueue.acknowledge(frame.header >> 4, packetId, readAckReason(frame, writer.v5))) {
    frame.failHeader(`is the wrong answer for packet id ${packetId}`, Reason.protocolError)
  }
}
