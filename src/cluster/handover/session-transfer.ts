import type { Broker, ForwardedMessages, Session, Slots } from '../../broker/index.js'
import { Message } from '../../broker/model/message.js'
import { publishHeader, qosOf } from '../../mqtt/packet.js'
import { BatchWriter, readBatch } from '../forwarding/batch.js'
import type { SessionSnapshot } from '../forwarding/protocol.js'

// Encodes a stored session and its messages on one node, and decodes them on another.

const PAGE_BYTES = 1024 * 1024
const DRAIN_STEPS = 4096
/** In a page, a delivery's `handle` field is this value if its PUBREC has arrived, and otherwise 0. */
export const RELEASED = 1

export function snapshotOf(session: Session): SessionSnapshot {
  const subscriptions = [...session.subscriptions.values()].map(({ saved }) => saved)
  const unreleased = session.awaitingPubrel.ids
  const checksums = unreleased.map((packetId) => session.awaitingPubrel.checksumOf(packetId) ?? null)
  return { session: session.saved, subscriptions, unreleased, checksums }
}

/** A parked session's queue, one batch at a time. Stops early if the session ends. */
export async function* pagesOf({ backlog }: Broker, session: Session): AsyncGenerator<Buffer> {
  const writer = new BatchWriter()
  const message = new Message()
  for (const slot of session.deliveryQueue.queued) {
    while (!session.ended && !backlog.isLost(slot) && backlog.read(slot, message) === undefined)
      await backlog.load(slot)
    if (session.ended) return
    if (backlog.isLost(slot)) continue
    writeSlot(writer, backlog.slots, slot, message)
    if (writer.size >= PAGE_BYTES) yield writer.take()
    if (session.ended) return
  }
  yield writer.take()
}

/** Adds a delivery to a page. */
export function writeSlot(writer: BatchWriter, slots: Slots, slot: number, message: Message): void {
  const header = publishHeader(slots.qos(slot), slots.retain(slot))
  writer.delivery(message, slots.released(slot) ? RELEASED : 0, header, slots.packetId(slot), slots.options(slot))
}

/** Makes a parked session with no messages yet. */
export function importSnapshot(broker: Broker, snapshot: SessionSnapshot): Session {
  return broker.cluster.importSession(snapshot.session, snapshot.subscriptions, snapshot.unreleased, snapshot.checksums)
}

export function importPage({ cluster, ids }: Broker, session: Session, page: Buffer): void {
  let current = new Message()
  readBatch(page, {
    message(message) {
      current = message
      ids.assign(message)
    },
    delivery(handle, header, packetId, options) {
      const delivery = {
        qos: qosOf(header),
        retain: (header & 1) === 1,
        options,
        packetId,
        released: handle === RELEASED,
      }
      cluster.importDelivery(session, current, delivery)
    },
  })
}

/** Moves a mirror's messages into its session, and calls `done` in the same turn that empties the mirror. */
export async function drainMirror(
  broker: Broker,
  mirror: Session,
  session: Session,
  forwarded: ForwardedMessages,
  done: () => void,
): Promise<void> {
  const { backlog, turn } = broker
  const { slots } = backlog
  const message = new Message()
  /** Returns the next slot to move, or 0 at the end. */
  const step = (): number => {
    for (let steps = 0; mirror.deliveryQueue.queued.length > 0 && !session.ended; steps++) {
      const slot = mirror.deliveryQueue.queued.first
      if (steps === DRAIN_STEPS || backlog.read(slot, message) === undefined) return slot
      forwarded.begin(message)
      forwarded.deliver(session, slots.qos(slot), slots.retain(slot), slots.options(slot))
      forwarded.finish()
      mirror.deliveryQueue.forget(slot)
    }
    done()
    return 0
  }
  let loading: Promise<void> | undefined
  const stepAndLoad = (): boolean => {
    const slot = step()
    loading = slot === 0 ? undefined : backlog.load(slot)
    return slot !== 0
  }
  while (await turn.run(stepAndLoad)) await loading
}
