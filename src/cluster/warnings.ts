import type { Alarms } from '../observe/monitoring/alarms.js'
import { HEARTBEAT_MS, isRunning, type MemberRecord, type Membership } from './membership/membership.js'

const ALARM = 'cluster_unreachable'
const MISSING_ALARM = 'cluster_store_missing'
const NAME_ALARM = 'cluster_name_shared'
/** A member with this node's name that still sends heartbeats this long after the join is not an earlier run. */
const DUPLICATE_NAME_MS = 3 * HEARTBEAT_MS

export function warnOfDuplicateName(
  alarms: Alarms,
  membership: Membership,
  { name, store, startedAt }: MemberRecord,
  wall: number,
): void {
  const shared = [...membership.entries.values()].some((entry) => {
    const { record } = entry
    const beats = isRunning(record) && membership.silence(entry) < DUPLICATE_NAME_MS - HEARTBEAT_MS
    return record.name === name && record.store !== store && beats
  })
  if (!shared) return alarms.clear(NAME_ALARM)
  if (wall - startedAt < DUPLICATE_NAME_MS) return
  alarms.raise(NAME_ALARM, {
    severity: 'warning',
    title: 'another node has this name',
    summary: `Another node is named ${name} too, so their $SYS topics mix.`,
    fix: 'Give each node its own name in its config, and restart it.',
  })
}

/** `awaited` lists the stores that NATS has lost, and that no node has restored. */
export function warnOfMissingStores(alarms: Alarms, awaited: MemberRecord[]): void {
  const names = [...new Set(awaited.filter(({ offered }) => offered === undefined).map(({ name }) => name))].sort()
  if (names.length === 0) return alarms.clear(MISSING_ALARM)
  alarms.raise(MISSING_ALARM, {
    severity: 'critical',
    title: 'sessions wait for a node that has their only copy',
    summary: `NATS has lost sessions of ${names.join(', ')}. Their clients are refused, and what is published for them is kept.`,
    fix: `Start that node with its data folder. If the folder is gone, run \`hubctl cluster force-leave ${names[0]}\`.`,
  })
}

/** Clears the alarm if `why` is undefined. */
export function warnOfCutOff(
  alarms: Alarms,
  why: string | undefined,
  hasConnected: boolean,
  remedy: string | undefined,
): void {
  if (why === undefined) return alarms.clear(ALARM)
  alarms.raise(ALARM, {
    severity: 'critical',
    title: 'cut off from the cluster',
    summary: `This node cannot use NATS (${why}). It refuses QoS 1 and 2, wills and persistent sessions.`,
    fix:
      remedy ??
      (hasConnected
        ? 'Check that the servers in cluster.nats run with JetStream and have a quorum. The node recovers by itself.'
        : 'Check cluster.nats, any cluster.certificate or credentials, and that NATS runs. The node keeps trying.'),
  })
}
