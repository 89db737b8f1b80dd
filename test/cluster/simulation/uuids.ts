import crypto from 'node:crypto'
import { syncBuiltinESMExports } from 'node:module'

/** The broker's core names dead-letter queues with `randomUUID`. Counting instead lets a seed replay exactly. */
export async function withCountedUuids(work) {
  const { randomUUID } = crypto
  let count = 0
  crypto.randomUUID = () => String(++count).padStart(36, '0')
  syncBuiltinESMExports()
  try {
    return await work()
  } finally {
    crypto.randomUUID = randomUUID
    syncBuiltinESMExports()
  }
}
