import type { Config } from '../../config/config.js'
import { heapToLoad } from '../../config/schema/memory-limits.js'
import { UserError } from '../../text/user-error.js'
import { Message } from '../model/message.js'
import type { Store, Table } from '../ports/store.js'
import type { RetainedMessages } from '../routing/retained.js'
import type { MemoryBudget } from '../runtime/memory-budget.js'
import type { Timers } from '../runtime/timers.js'
import type { Turn } from '../runtime/turn.js'
import type { Sessions } from '../session/sessions.js'
import type { Wills } from '../session/wills.js'
import type { Subscriptions } from '../subscription/subscriptions.js'
import type { Backlog } from './backlog/backlog.js'
import { SLOT_CELL_BYTES } from './backlog/slots.js'
import { estimateHeap } from './store-estimate.js'

export interface RestoreContext {
  readonly backlog: Backlog
  readonly config: Config
  readonly memory: MemoryBudget
  readonly retained: Pick<RetainedMessages, 'restore'>
  readonly sessions: Pick<Sessions, 'byKey' | 'restore' | 'skipKey'>
  readonly store: Store
  readonly subscriptions: Pick<Subscriptions, 'handOn' | 'restore'>
  readonly timers: Timers
  readonly turn: Turn
  readonly wills: Pick<Wills, 'restore'>
}

/** Slots' cells lie outside the heap. */
const heapOf = ({ memory, backlog }: RestoreContext): number => memory.bytes - backlog.slots.count * SLOT_CELL_BYTES

/** Throws before the heap runs out, which would abort the process with no explanation. */
async function checkMemory(context: RestoreContext, beside: RestoreContext | undefined): Promise<void> {
  const others = beside === undefined ? 0 : heapOf(beside)
  if (heapOf(context) + others <= context.config.limits.loadable) return
  const needed = heapToLoad((await estimateHeap(context.store)) + others)
  const megabytes = 64 * Math.ceil(needed / (64 * 1024 * 1024))
  throw new UserError(
    `The store holds more than Node's heap has room for: it needs a heap of up to ${megabytes} MB`,
    `Nothing is lost. Start with NODE_OPTIONS=--max-old-space-size=${megabytes}, on a larger machine or with swap if need be, then drain or delete what it holds.`,
  )
}

/**
 * Loads all stored state except the bodies of queued messages, which are read when they are to be sent.
 * `loaded` runs once it is safe to publish, and before the wills that a crash left.
 * `beside` is another broker in this process, whose memory counts too.
 */
export async function restore(
  context: RestoreContext,
  loaded?: () => Promise<void>,
  beside?: RestoreContext,
): Promise<void> {
  const { sessions, backlog, retained, subscriptions, wills, turn } = context
  const each = async (table: Table, visit: (key: number, row: Buffer) => void): Promise<void> => {
    for await (const rows of context.store.read(table)) {
      for (const { key, value } of rows) visit(key, value)
      await checkMemory(context, beside)
    }
  }
  // Slots with no stored session: taken over from a shared group by a clean session, left by an unfinished
  // session cleanup, or belonging to a session that a salvaged store has lost.
  const orphans: number[] = []
  const pendingWills: (() => void)[] = []
  const message = new Message()

  await each('sessions', (key, row) => sessions.restore(key, row))
  const found = (slot: number): void => {
    const { slots } = backlog
    const session = sessions.byKey(slots.owner(slot))
    if (session === undefined) {
      orphans.push(slot)
      sessions.skipKey(slots.owner(slot))
    } else if (slots.incoming(slot)) session.awaitingPubrel.restore(slots.packetId(slot), slot)
    else session.deliveryQueue.adopt(slot)
  }
  await backlog.restore(found, () => checkMemory(context, beside))
  await each('retained', (key, row) => retained.restore(key, row, message))
  await each('subscriptions', (key, row) => subscriptions.restore(key, row))
  await each('wills', (key, row) => pendingWills.push(wills.restore(key, row)))
  await loaded?.()

  await turn.run(() => {
    for (const slot of orphans) if (!subscriptions.handOn(slot)) backlog.free(slot)
  })
  for (const release of pendingWills) turn.later(release)
  // Whatever expired while the broker was down goes before any client can see it.
  await turn.run(() => context.timers.fireDue(turn, Number.POSITIVE_INFINITY))
}
