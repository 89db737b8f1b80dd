import type { Disconnected, Stamp } from '../trace/lines.js'
import { stamped } from './facts.js'
import { EventHistory, type HistorySources } from './history.js'

/** Keeps the history from start-up, so that trace and doctor, which load on demand, can look back. */
export class Inspector {
  readonly history: EventHistory

  constructor(private readonly sources: HistorySources) {
    this.history = new EventHistory(sources)
  }

  start(): void {
    this.history.start()
  }

  /** The history's listeners end with the broker. */
  stop(): void {}

  /** How the client's last connection ended, if that is still in the history. */
  lastDisconnect(clientId: string): (Disconnected & Stamp) | undefined {
    const entry = this.history.lastDisconnect(clientId)
    return entry && stamped(entry, this.sources.broker.config.name)
  }
}
