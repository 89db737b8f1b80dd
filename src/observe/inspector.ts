import { stamped } from './history/facts.js'
import { History, type Recorded } from './history/history.js'
import type { Disconnected, Stamp } from './trace/lines.js'

/** What is always on, so that trace and doctor, which load when they are asked for, can look back. */
export class Inspector {
  readonly history: History

  constructor(private readonly hub: Recorded) {
    this.history = new History(hub)
  }

  start(): void {
    this.history.start()
  }

  /** The history's listeners go with the broker. */
  stop(): void {}

  /** How that client's last connection ended, if the history still knows. */
  lastDisconnect(clientId: string): (Disconnected & Stamp) | undefined {
    const note = this.history.lastDisconnect(clientId)
    return note && stamped(note, this.hub.broker.config.name)
  }
}
