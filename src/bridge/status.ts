import type { Broker, Session } from '../broker/index.js'
import type { Log } from '../broker/ports/log.js'
import type { Alarms } from '../observe/monitoring/alarms.js'
import type { Counts } from './crossing.js'
import { waitingFor } from './session.js'

export interface Host {
  broker: Broker
  log: Log
  monitor: { alarms: Alarms }
}

export interface BridgeStatus extends Counts {
  name: string
  /** None once it is removed. */
  url?: string
  /**
   * `down`: it keeps trying. `removed`: it has left the config, but its session is still kept. `standby`: another node
   * of the cluster runs it, and could not be asked.
   */
  state: 'connecting' | 'connected' | 'down' | 'stopped' | 'removed' | 'standby'
  /** In a cluster, the node that has its session. */
  node?: string
  /** ISO 8601, as is `lastErrorAt`. */
  since: string
  /** What keeps messages from crossing now. */
  problem?: string
  /** In plain words. It stays after the trouble is over. */
  lastError?: string
  lastErrorAt?: string
  /** Messages that the other broker has not acknowledged yet. */
  backlog: number
  backlogBytes: number
  /** Of its session here. */
  clientId: string
  /** Its client id at the other broker. */
  remoteClientId?: string
  /** How often the link has come up. */
  connects: number
}

export const backlogOf = (session: Session | undefined): Pick<BridgeStatus, 'backlog' | 'backlogBytes'> => ({
  backlog: session ? waitingFor(session) : 0,
  backlogBytes: session?.deliveryQueue.queued.storedBytes ?? 0,
})

export const alarmIdOf = (name: string): string => `bridge/${name}`
