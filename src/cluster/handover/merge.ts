import { crc32 } from 'node:zlib'
import { type Broker, type Session, sameUser } from '../../broker/index.js'
import { Message } from '../../broker/model/message.js'
import { qosOf } from '../../mqtt/packet.js'
import type { Announcer } from '../forwarding/announcer.js'
import { readBatch } from '../forwarding/batch.js'
import { LinkFailure, type PeerLink } from '../forwarding/peer-link.js'
import type { CallArgs, CallResult } from '../forwarding/protocol.js'
import type { MemberContext } from '../member-context.js'
import type { Claims } from './claims.js'
import type { HandoverSource } from './handover-source.js'
import { addsNothing } from './move-history.js'
import { RELEASED } from './session-transfer.js'

export interface MergeContext extends Pick<MemberContext, 'broker' | 'isMember' | 'linkTo' | 'store'> {
  readonly announcer: Pick<Announcer, 'announce' | 'withdraw'>
  readonly claims: Claims
  readonly handoverSource: Pick<HandoverSource, 'merge'>
}

/** Identifies a message on every node, which its id does not. */
const fingerprintOf = ({ receivedAt, topic, bytes, payloadStart, end }: Message): string =>
  `${receivedAt} ${crc32(topic.toString())} ${end - payloadStart} ${crc32(bytes.subarray(payloadStart, end))}`

/**
 * One attempt to resolve a repaired session whose client id now belongs to another member.
 * Either session may be the newer, so that member's session gets the messages that it lacks.
 */
export async function resolveCollision(member: MergeContext, session: Session): Promise<void> {
  const { broker, claims, handoverSource } = member
  const { clientId } = session
  const { store = member.store, revision } = await claims.read(clientId)
  const link = member.linkTo(store)
  if (link === undefined && store !== member.store && (await member.isMember(store))) return
  try {
    const { outcome = 'absent' } =
      (session.ended ? undefined : link && (await handoverSource.merge(session, link))) ?? {}
    if (outcome === 'absent') {
      if (!(await claims.locks.hold(clientId, async () => session.ended || claims.write(clientId, revision, session))))
        return
    } else {
      await broker.turn.run(() => {
        if (outcome === 'refused') broker.deadLetters.takeBacklog(session, session.subscriptionOptions, 'id-collision')
        member.announcer.withdraw(session, 'moved')
        broker.sessions.discard(session)
      })
      await claims.confirmAll()
    }
    claims.forgetCollided(session)
  } catch (error) {
    if (!(error instanceof LinkFailure)) throw error
  }
}

/** Handles `merge`: adds to the local session the messages that it does not hold already. */
export function mergeSession(
  member: MergeContext,
  { dossier: snapshot }: CallArgs<'merge'>,
  link: PeerLink,
): Promise<CallResult<'merge'>> {
  const { broker, claims } = member
  const { clientId, identity, passport, remote, createdAt } = snapshot.session
  return claims.locks.hold(clientId, async () => {
    const session = broker.sessions.get(clientId)
    if (session === undefined || !claims.held.has(clientId)) return { outcome: 'absent' }
    if (!session.stored || !sameUser(session.identity, identity)) return { outcome: 'refused' }
    if (addsNothing(passport, session.passport)) return { outcome: 'merged' }
    const held = await countMessages(broker, session)
    for (;;) {
      const { done, bytes } = await link.call('page', { clientId })
      if (bytes !== undefined) await broker.turn.run(() => session.ended || addMissing(broker, session, held, bytes))
      await broker.saved()
      if (done) break
    }
    await broker.turn.run(() => {
      // If both are copies of one session, the local one has the client's latest subscriptions.
      if (session.ended || session.passport?.uid === passport?.uid) return
      for (const saved of snapshot.subscriptions)
        if (!session.subscriptions.has(saved.requested)) broker.subscriptions.add(session, saved)
      // The other broker has been queueing messages under the id of the bridge's older session.
      if (remote !== undefined && createdAt < session.createdAt) broker.sessions.setRemote(session, remote)
      member.announcer.announce(session)
    })
    await broker.saved()
    return { outcome: 'merged' }
  })
}

/** Counts the session's queued messages by fingerprint. */
async function countMessages({ backlog }: Broker, session: Session): Promise<Map<string, number>> {
  const counts = new Map<string, number>()
  const message = new Message()
  for (const slot of [...session.deliveryQueue.queued]) {
    const waiting = (): boolean =>
      backlog.slots.queued(slot) && backlog.slots.owner(slot) === session.key && !backlog.isLost(slot)
    while (waiting() && backlog.read(slot, message) === undefined) await backlog.load(slot)
    if (!waiting()) continue
    const fingerprint = fingerprintOf(message)
    counts.set(fingerprint, (counts.get(fingerprint) ?? 0) + 1)
  }
  return counts
}

function addMissing({ cluster, ids }: Broker, session: Session, held: Map<string, number>, page: Buffer): void {
  let current = new Message()
  readBatch(page, {
    message(message) {
      current = message
      ids.assign(message)
    },
    delivery(handle, header, packetId, options) {
      const delivery = { qos: qosOf(header), retain: (header & 1) === 1, options, packetId: 0, released: false }
      // The client may hold this id until a PUBREL, and would take a later message with it for a duplicate.
      if (delivery.qos === 2 && packetId !== 0 && session.deliveryQueue.inflight.awaits(packetId) === 0)
        cluster.importDelivery(session, current, { ...delivery, packetId, released: true })
      const fingerprint = fingerprintOf(current)
      const count = held.get(fingerprint) ?? 0
      if (count > 0) return void held.set(fingerprint, count - 1)
      if (handle === RELEASED) return
      // Queued as never sent, so that the session's permits are checked when it is sent.
      cluster.importDelivery(session, current, delivery)
    },
  })
}
