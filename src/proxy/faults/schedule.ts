import { createHash } from 'node:crypto'
import { BoundedCache } from '../../pacing/bounded-cache.js'
import type { Direction } from '../link.js'
import type { FaultRule } from './rules.js'

export interface Strike {
  rule: FaultRule
  /** From 0 to 1, seeded: where `truncate` cuts. */
  position: number
}

/**
 * Decides which packets the rules strike. A decision depends on the seed, the client id and how many such packets that
 * client has had, and not on timing or other clients, so a run can be repeated.
 */
export class FaultSchedule {
  private readonly counts = new BoundedCache<string, { in: number; out: number; struck: number }[]>()

  constructor(
    private readonly rules: FaultRule[],
    private readonly seed: number,
  ) {}

  concerns(clientId: string): boolean {
    return this.rules.some((rule) => (rule.clientId ?? clientId) === clientId)
  }

  /** The first rule that strikes this packet, if any. */
  next(clientId: string, direction: Direction, type: number): Strike | undefined {
    const counts = this.counts.get(clientId) ?? this.rules.map(() => ({ in: 0, out: 0, struck: 0 }))
    this.counts.set(clientId, counts)
    let strike: Strike | undefined
    for (const [index, rule] of this.rules.entries()) {
      const matches = (rule.clientId ?? clientId) === clientId && (rule.type ?? type) === type
      if (!matches || (rule.direction ?? direction) !== direction) continue
      const count = counts[index]
      const number = ++count[direction]
      if (strike !== undefined || count.in + count.out <= rule.after || count.struck >= rule.times) continue
      const random = createHash('sha256').update(`${this.seed} ${index} ${direction} ${number} ${clientId}`).digest()
      if (random.readUInt32BE(0) / 2 ** 32 >= rule.chance) continue
      count.struck++
      strike = { rule, position: random.readUInt32BE(4) / 2 ** 32 }
    }
    return strike
  }
}
