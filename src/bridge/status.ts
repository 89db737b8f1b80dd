import type { Broker, Session } from '../broker/index.js'
import type { Log } from '../broker/ports/log.js'
import type { BridgeCounts } from './relay/context.js'
import { waitingFor } from './session/local-session.js'

/** What bridges need of the monitor's alarms. */
interface BridgeAlarms {
  raise(
    id: string,
    alarm: { severity: 'warning' | 'critical'; title: string; summary: string; fix?: string; clientId?: string },
  ): void
  clear(id: string): void
}

export interface BridgeHost {
  broker: Broker
  log: Log
  monitor: { alarms: BridgeAlarms }
}

export interface BridgeStatus extends BridgeCounts {
  name: string
  /** Unset for a removed bridge. */
  url?: string
  /**
   * `down`: disconnected and retrying. `removed`: no longer in the config, but its session is still kept. `standby`:
   * another node of the cluster runs it, and could not be asked for its state.
   */
  state: 'connecting' | 'connected' | 'down' | 'stopped' | 'removed' | 'standby'
  /** In a cluster, the node that has its session. */
  node?: string
  /** ISO 8601, as is `lastErrorAt`. */
  since: string
  /** What currently keeps messages from being forwarded. */
  problem?: string
  /** A readable sentence. It stays after the problem is over. */
  lastError?: string
  lastErrorAt?: string
  /** Messages that the other broker has not acknowledged yet. */
  backlog: number
  backlogBytes: number
  /** The client id of its local session. */
  clientId: string
  /** Its client id at the other broker. */
  remoteClientId?: string
  /** How many times the link has come up. */
  connects: number
}

export const backlogOf = (session: Session | undefined): Pick<BridgeStatus, 'backlog' | 'backlogBytes'> => ({
  backlog: session ? waitingFor(session) : 0,
  backlogBytes: session?.deliveryQueue.queued.storedBytes ?? 0,
})
