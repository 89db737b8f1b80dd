import type { Session } from '../../broker/index.js'
import { bridgeAlarmId } from '../../observe/monitoring/alarms.js'
import { correctStaleStatus } from '../local-status.js'
import { type BridgeHost, type BridgeStatus, backlogOf } from '../status.js'
import { syncSubscriptions, waitingFor } from './local-session.js'

/** In a cluster, a node that has the bridge in its config takes the session well within this time. */
const CLUSTER_GRACE_MS = 3000

/**
 * The local sessions whose bridge is not in this broker's config. They are kept, so that a config mistake loses no
 * messages.
 */
export class Orphans {
  /** When each session was first found orphaned, on the wall clock. */
  private readonly since = new Map<Session, number>()
  private readonly alarmed = new Set<string>()

  constructor(private readonly host: BridgeHost) {}

  list(): BridgeStatus[] {
    const { broker } = this.host
    const counts = { sent: 0, received: 0, dropped: 0, deadLettered: 0, connects: 0 }
    return [...this.since].map(([session, since]) => ({
      name: session.bridge as string,
      state: 'removed',
      since: new Date(since).toISOString(),
      node: broker.cluster.peers && broker.config.name,
      ...backlogOf(session),
      ...counts,
      clientId: session.clientId,
    }))
  }

  /** Call within a turn. */
  review(isConfigured: (name: string) => boolean): void {
    const { broker } = this.host
    const orphans = [...broker.sessions.ofBridges].filter(
      ({ mirror, parked, bridge }) => !mirror && !parked && !isConfigured(bridge as string),
    )
    for (const session of this.since.keys()) if (!orphans.includes(session)) this.forget(session)
    for (const session of orphans) {
      const since = this.since.get(session) ?? broker.turn.wall
      this.since.set(session, since)
      correctStaleStatus(broker, session)
      if (broker.cluster.peers === undefined) this.retire(session)
      else if (broker.turn.wall - since > CLUSTER_GRACE_MS) this.warnNotRunning(session)
    }
  }

  /** Call when the bridge is back in the config, or its session has ended. */
  forgetBridge(name: string): void {
    for (const session of this.since.keys()) if (session.bridge === name) this.forget(session)
  }

  private forget(session: Session): void {
    const name = session.bridge as string
    this.since.delete(session)
    if (this.alarmed.delete(name)) this.host.monitor.alarms.clear(bridgeAlarmId(name))
  }

  /**
   * Stops the session from queueing. Without a backlog it is kept only to remember a client id that has subscriptions
   * at the other broker.
   */
  private retire(session: Session): void {
    const { broker } = this.host
    const waiting = waitingFor(session)
    syncSubscriptions(broker, session, [])
    if (waiting > 0)
      this.warn(
        session,
        'has left the config, but has a backlog',
        `${waiting} messages are kept for it, and no more are added`,
      )
    else if (session.remote?.rules.length === 0) broker.sessions.end(session, 'deleted')
  }

  /** The node that has the bridge may only be down for a while, so its messages keep queueing. */
  private warnNotRunning(session: Session): void {
    const summary = `No running node has it in its config. ${waitingFor(session)} messages wait for it, and more are added`
    this.warn(session, 'is run by no node', summary)
  }

  private warn({ bridge, clientId }: Session, title: string, summary: string): void {
    const name = bridge as string
    this.alarmed.add(name)
    this.host.monitor.alarms.raise(bridgeAlarmId(name), {
      severity: 'warning',
      title: `Bridge ${name} ${title}`,
      summary,
      fix: `Put the bridge back to send them, or drop them with \`hubctl sessions delete '${clientId}'\`.`,
      clientId,
    })
  }
}
