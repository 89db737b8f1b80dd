import type { Broker } from './broker.js'
import { Message } from './message.js'
import type { Table } from './store.js'

/**
 * Brings back all that was stored, but for the bodies of queued messages, which are read when they are due.
 * `loaded` runs once it is safe to publish, and before the wills that a crash left.
 */
export async function restore(broker: Broker, loaded?: () => Promise<void>): Promise<void> {
  const { sessions, backlog, retained, subscriptions, wills, turn } = broker
  const each = async (table: Table, visit: (key: number, row: Buffer) => void): Promise<void> => {
    for await (const rows of broker.store.read(table)) for (const { key, value } of rows) visit(key, value)
  }
  // Slots that a clean session held when the broker stopped, having taken them over in a shared group;
  // or those of a session that a salvaged store has lost.
  const orphans: number[] = []
  const pendingWills: (() => void)[] = []
  const message = new Message()

  await each('sessions', (key, row) => sessions.restore(key, row))
  await backlog.restore((slot) => {
    const { slots } = backlog
    const session = sessions.byKey(slots.owner(slot))
    if (session === undefined) orphans.push(slot)
    else if (slots.incoming(slot)) session.unreleased.restore(slots.packetId(slot), slot)
    else session.courier.adopt(slot)
  })
  await each('retained', (key, row) => retained.restore(key, row, message))
  await each('subscriptions', (key, row) => subscriptions.restore(key, row))
  await each('wills', (key, row) => pendingWills.push(wills.restore(key, row)))
  await loaded?.()

  await turn.run(() => {
    for (const slot of orphans) if (!subscriptions.handOn(slot)) backlog.free(slot)
  })
  for (const release of pendingWills) turn.later(release)
  // Whatever expired while the broker was down goes before any client can see it.
  await turn.run(() => broker.fireTimers(Number.POSITIVE_INFINITY))
}
