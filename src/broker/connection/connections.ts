import { type Ending, ending } from '../model/endings.js'
import type { Wire } from '../ports/wire.js'
import { Connection, type ConnectionContext } from './connection.js'

/** Connections may exceed `limits.state` by this part of it, so that their CONNECT can be refused with a reason. */
const REFUSED_SHARE = 1 / 16

/** Every open connection, including those that have not logged in yet. */
export class Connections {
  private readonly open = new Set<Connection>()

  constructor(private readonly context: ConnectionContext) {}

  get size(): number {
    return this.open.size
  }

  [Symbol.iterator](): IterableIterator<Connection> {
    return this.open.values()
  }

  accept(wire: Wire, bridge: string | undefined): Connection {
    const { memory, turn } = this.context
    const connection = new Connection(this.context, wire, bridge)
    this.open.add(connection)
    if (bridge === undefined && memory.connections.overdraft > memory.limit * REFUSED_SHARE)
      turn.later(() => connection.close(ending('state-limit', 'there is no memory for it (limits.state)')))
    this.shareMemory()
    return connection
  }

  remove(connection: Connection, { code }: Ending): void {
    this.open.delete(connection)
    this.context.counters.endings[code]++
    this.shareMemory()
  }

  /** Recomputes how much output each connection may have waiting. */
  shareMemory(): void {
    this.context.transit.share(this.context.config.limits, this.open.size)
  }
}
