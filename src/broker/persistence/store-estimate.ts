import { Trie } from '../../topics/trie.js'
import { Message } from '../model/message.js'
import { readRecord } from '../model/record.js'
import type { SavedSubscription } from '../model/subscription-options.js'
import type { Row, Store, Table } from '../ports/store.js'
import { retainedCost } from '../routing/retained-message.js'
import { COST } from '../runtime/memory-budget.js'
import { subscriptionCost } from '../subscription/subscription.js'
import { KEYS_PER_SEGMENT, LEDGER_ENTRY_BYTES } from './backlog/segment.js'
import { SLOT_HEAP_BYTES } from './backlog/slots.js'

const message = new Message()

/** The most that each kind of row takes once it is loaded: as if no two topics or filters shared a level. */
const ROW_COSTS: Partial<Record<Table, (row: Row) => number>> = {
  sessions: ({ value }) => COST.session + 4 * value.length,
  wills: ({ value }) => COST.will + value.length,
  subscriptions({ value }) {
    const { requested, replaying }: SavedSubscription = JSON.parse(value.toString())
    const shared = COST.filter + COST.sharedGroup + Trie.largestGrowth(requested.split('/').length, 3 * value.length)
    return subscriptionCost(requested, true) + shared + (replaying ? COST.replay : 0)
  },
  retained({ value }) {
    const { topic } = readRecord(value, 0, message)
    return retainedCost(message, value.length) + Trie.largestGrowth(topic.levels, topic.size)
  },
  ledgers({ key, value }) {
    if (key % KEYS_PER_SEGMENT === 0) return COST.segment
    const entries = value.readUInt32LE(0)
    const optionsBytes = value.length - entries * LEDGER_ENTRY_BYTES
    return COST.ledger + entries * SLOT_HEAP_BYTES + 12 * optionsBytes
  },
}

/** An upper bound on the heap that a store's contents need, found without loading them. */
export async function estimateHeap(store: Store): Promise<number> {
  let bytes = 0
  for (const [table, costOf] of Object.entries(ROW_COSTS)) {
    for await (const rows of store.read(table as Table)) for (const row of rows) bytes += costOf(row)
  }
  return bytes
}
