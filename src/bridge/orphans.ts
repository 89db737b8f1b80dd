import type { Session } from '../broker/index.js'
import { followRules, waitingFor } from './session.js'
import { alarmIdOf, type BridgeStatus, backlogOf, type Host } from './status.js'

/** In a cluster, a node that has the bridge in its config takes the session well within this time. */
const CLUSTER_GRACE_MS = 3000

/** The sessions here whose bridge is not in this broker's config. A slip in the config must not cost their messages. */
export class Orphans {
  /** Since when, on the wall clock. */
  private readonly since = new Map<Session, number>()
  private readonly alarmed = new Set<string>()

  constructor(private readonly host: Host) {}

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
      if (broker.cluster.peers === undefined) this.retire(session)
      else if (broker.turn.wall - since > CLUSTER_GRACE_MS) this.warnThatNobodyRuns(session)
    }
  }

  /** Its bridge is back, or it has ended. */
  forgetBridge(name: string): void {
    for (const session of this.since.keys()) if (session.bridge === name) this.forget(session)
  }

  private forget(session: Session): void {
    const name = session.bridge as string
    this.since.delete(session)
    if (this.alarmed.delete(name)) this.host.monitor.alarms.clear(alarmIdOf(name))
  }

  /** With no backlog it stays only as the record of an id under which messages wait at the other broker. */
  private retire(session: Session): void {
    const { broker } = this.host
    const waiting = waitingFor(session)
    followRules(broker, session, [])
    if (waiting > 0)
      this.warn(
        session,
        'has left the config, but has a backlog',
        `${waiting} messages are kept for it, and no more are added`,
      )
    else if (session.remote?.rules.length === 0) broker.sessions.end(session, 'deleted')
  }

  /** The node that has the bridge may only be down, so its messages go on queueing. */
  private warnThatNobodyRuns(session: Session): void {
    const summary = `No running node has it in its config. ${waitingFor(session)} messages wait for it, and more are added`
    this.warn(session, 'is run by no node', summary)
  }

  private warn({ bridge, clientId }: Session, title: string, summary: string): void {
    const name = bridge as string
    this.alarmed.add(name)
    this.host.monitor.alarms.raise(alarmIdOf(name), {
      severity: 'warning',
      title: `Bridge ${name} ${title}`,
      summary,
      fix: `Put the bridge back to send them, or drop them with \`hubctl sessions delete '${clientId}'\`.`,
      clientId,
    })
  }
}
