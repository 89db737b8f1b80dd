import { clip } from './facts.js'
import type { Disconnected } from './lines.js'

/** Connections that break this close together probably share a cause. */
export const TOGETHER_MS = 5000
const NAMED = 6

/** Gives each client that fell the same list of those that fell with it, so that the first also names the last. */
export class FellTogether {
  private startedAt = Number.NEGATIVE_INFINITY
  private affected = { count: 0, clientIds: [] as string[] }

  /** Returns false for a connection that neither broke nor timed out. */
  mark(facts: Disconnected, at: number): boolean {
    if (facts.code !== 'keepalive-timeout' && facts.code !== 'connection-lost') return false
    if (at - this.startedAt > TOGETHER_MS) {
      this.startedAt = at
      this.affected = { count: 0, clientIds: [] }
    }
    const { affected } = this
    const clientId = clip(facts.clientId ?? '')
    if (!affected.clientIds.includes(clientId) && ++affected.count <= NAMED) affected.clientIds.push(clientId)
    facts.fellWith = affected
    return true
  }
}
