import { readAckReason } from '../../mqtt/control.js'
import type { Frame } from '../../mqtt/frame.js'
import { PUBACK, PUBCOMP, PUBREC } from '../../mqtt/packet.js'
import { isFailure, Reason } from '../../mqtt/reasons.js'
import { IncomingAliases } from '../aliases.js'
import type { Connection } from '../connection.js'
import { DROPS } from '../drops.js'
import { ending } from '../endings.js'
import { Message } from '../message.js'
import type { Plan } from '../plan.js'
import type { Session } from '../session.js'

const message = new Message()

export function onPublish(connection: Connection, session: Session, frame: Frame): void {
  const { broker, sender } = connection
  message.readFields(frame, sender.v5)
  const { qos, packetId } = message
  if (message.aliasAt !== 0) {
    message.checkTopic(frame)
    connection.aliases ??= new IncomingAliases()
    connection.aliases.resolve(message, frame, broker.turn.arena)
    broker.turn.spent += message.topic.size >> 6
  }
  const recent = broker.recentTopics.find(message.topic)
  // A recent topic was checked when it first came.
  if (recent === undefined) message.checkTopic(frame)
  if (qos === 2 && !isNew(connection, session, packetId)) return
  message.origin = connection.origin
  session.published++
  const { rate } = broker.config.limits
  const { router } = broker
  const savesReceipt = qos === 2 && session.stored
  if (savesReceipt) router.unsavedReceipts.begin(router.lastId + 1)
  const plan =
    rate !== undefined && overRate(connection, rate)
      ? router.refuse(message, 'rate-limit', session)
      : router.receive(message, session, recent)
  if (savesReceipt) router.unsavedReceipts.end(router.lastId)
  if (qos !== 0) acknowledge(connection, session, plan, qos, packetId)
}

/** A QoS 2 message is routed when it first comes; until PUBREL its id only marks repeats. [MQTT-4.3.3-10] */
function isNew(connection: Connection, session: Session, packetId: number): boolean {
  const { unreleased } = connection.broker.config.limits
  if (session.unreleased.has(packetId)) {
    connection.sender.ack(PUBREC, packetId, Reason.success)
    return false
  }
  const { size, hasRoom } = session.unreleased
  if (size < unreleased && hasRoom) return true
  if (size < unreleased) {
    connection.close(ending('state-limit', `there is no memory for over ${size} QoS 2 packet ids (limits.state)`))
    return false
  }
  connection.close(ending('unreleased-limit', `over ${unreleased} QoS 2 messages await PUBREL (limits.unreleased)`))
  return false
}

/** Allows a burst of one second's worth. */
function overRate(connection: Connection, rate: number): boolean {
  const { now } = connection.broker.turn
  if (connection.bridge !== undefined) return false
  const due = Math.max(connection.nextPublishAt, now)
  if (due - now >= 1000 - 1e-6) return true
  connection.nextPublishAt = due + 1000 / rate
  return false
}

function acknowledge(connection: Connection, session: Session, plan: Plan, qos: number, packetId: number): void {
  const { sender } = connection
  const { failure } = plan
  const reason = failure === undefined ? Reason.success : (DROPS[failure].reason ?? Reason.unspecified)
  if (failure !== undefined && reason === Reason.quotaExceeded && !sender.v5) {
    // 3.1.1 has no way to say no, and an ack would promise what we did not keep.
    const { sentence, key } = DROPS[failure]
    return connection.close(ending('publish-refused', `its publish was refused: ${sentence} (${key})`))
  }
  const awaitsRelease = qos === 2 && !(sender.v5 && isFailure(reason))
  if (awaitsRelease) session.unreleased.add(packetId)
  if (awaitsRelease && session.stored) sender.holdForCommit()
  else if (plan.stored) sender.holdWhileOwed()
  sender.ack(qos === 1 ? PUBACK : PUBREC, packetId, reason)
}

export function onRelease({ sender, broker }: Connection, session: Session, frame: Frame): void {
  const packetId = frame.packetId()
  readAckReason(frame, sender.v5)
  const known = session.unreleased.delete(packetId)
  if (!known) broker.counters.strayAcks[frame.header >> 4]++
  else if (session.stored) sender.holdForCommit()
  sender.ack(PUBCOMP, packetId, known ? Reason.success : Reason.packetIdNotFound)
}

/** PUBACK, PUBREC or PUBCOMP. */
export function onAck({ sender }: Connection, session: Session, frame: Frame): void {
  const packetId = frame.packetId()
  if (!session.courier.acknowledge(frame.header >> 4, packetId, readAckReason(frame, sender.v5))) {
    frame.failHeader(`is the wrong answer for packet id ${packetId}`, Reason.protocolError)
  }
}
