import type { Peer } from '../../auth/access.js'

/**
 * What each thing takes in memory, in bytes, apart from its names and payloads.
 * test/bench/memory.js compares these figures with what the heap really holds.
 */
export const COST = {
  /** A socket and what the broker keeps for it. TLS and WebSocket add buffers outside the heap. */
  connection: 3000,
  tls: 40_000,
  webSocket: 3000,
  session: 1600,
  will: 200,
  subscription: 270,
  /** What a filter's subscribers share, besides its nodes in the trie. */
  filter: 150,
  sharedGroup: 400,
  /** A subscription's retained messages, while they are being sent. */
  replay: 1200,
  retained: 110,
  timer: 250,
  /** An entry of a Map, with its share of the unused ones. */
  mapEntry: 60,
  typedArray: 250,
  options: 260,
  segment: 450,
  ledger: 120,
} as const

export function connectionCost({ listener }: Peer): number {
  const tls = /^(ssl|tls|mqtts|wss):/i.test(listener)
  return COST.connection + (tls ? COST.tls : 0) + (/^ws/i.test(listener) ? COST.webSocket : 0)
}

/** A string takes two bytes a character unless all of it is Latin-1. */
export const textBytes = (text = ''): number => (/[\u0100-\uffff]/.test(text) ? 2 : 1) * text.length

/** The memory that one kind of state uses of the budget. */
export class MemoryAccount {
  /** The code that creates or frees an item adds or subtracts its cost here. */
  bytes = 0

  /** `reservedShare` is the part of the limit that other accounts cannot use. */
  constructor(
    private readonly budget: MemoryBudget,
    private readonly reservedShare: number,
  ) {}

  /** Bytes still available to this account. Negative if it is over budget. */
  get room(): number {
    return this.budget.unclaimed + this.claimed - this.bytes
  }

  /** Bytes over both its room and its reserve. An account may always fill its reserve, even if the others exceed the limit. */
  get overdraft(): number {
    return Math.min(-this.room, this.bytes - this.reservedShare * this.budget.limit)
  }

  get claimed(): number {
    return Math.max(this.bytes, this.reservedShare * this.budget.limit)
  }
}

/**
 * `limits.state`: one budget for long-lived state, such as sessions, subscriptions and retained messages.
 * Each kind has a reserve, so that a flood of one kind leaves the others working. The rest is for whichever needs it.
 */
export class MemoryBudget {
  limit = Number.POSITIVE_INFINITY
  /** Includes their clean sessions, and the ids of unacknowledged messages. */
  readonly connections = new MemoryAccount(this, 0.12)
  readonly sessions = new MemoryAccount(this, 0.04)
  readonly subscriptions = new MemoryAccount(this, 0.06)
  readonly retained = new MemoryAccount(this, 0.04)
  /** The index of stored deliveries. Their messages are on disk. */
  readonly backlog = new MemoryAccount(this, 0.1)
  /** The users and bans that operators have added. */
  readonly registry = new MemoryAccount(this, 0)

  get accounts(): Record<string, MemoryAccount> {
    const { connections, sessions, subscriptions, retained, backlog, registry } = this
    return { connections, sessions, subscriptions, retained, backlog, registry }
  }

  get bytes(): number {
    return Object.values(this.accounts).reduce((total, { bytes }) => total + bytes, 0)
  }

  get unclaimed(): number {
    const { connections, sessions, subscriptions, retained, backlog, registry } = this
    return (
      this.limit -
      connections.claimed -
      sessions.claimed -
      subscriptions.claimed -
      retained.claimed -
      backlog.claimed -
      registry.claimed
    )
  }
}
