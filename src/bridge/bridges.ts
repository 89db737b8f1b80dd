import type { Session } from '../broker/session.js'
import { differ } from '../config/changes.js'
import type { BridgeConfig, Config } from '../config/config.js'
import { Serial } from '../pacing/serial.js'
import { messageOf } from '../text/user-error.js'
import type { Bridge } from './bridge.js'
import { followRules, sessionIdOf, waitingFor } from './session.js'
import { alarmIdOf, type BridgeStatus, type Host } from './status.js'

/** The bridges of the config, kept in step with it. */
export class Bridges {
  private bridges = new Map<string, Bridge>()
  /** Sessions whose bridge has left the config, by its name. */
  private readonly removed = new Map<string, { session: Session; since: string }>()
  private readonly changes = new Serial()

  constructor(private readonly host: Host) {}

  list(): BridgeStatus[] {
    const removed = [...this.removed].map(([name, { session, since }]): BridgeStatus => {
      const backlog = { backlog: waitingFor(session), backlogBytes: session.courier.queue.storedBytes }
      const counts = { sent: 0, received: 0, dropped: 0, connects: 0 }
      return { name, state: 'removed', since, ...backlog, ...counts, clientId: session.clientId }
    })
    return [...[...this.bridges.values()].map(({ status }) => status), ...removed]
  }

  start(): Promise<void> {
    this.host.broker.events.sessionEnded.on((session) => this.sessionEnded(session))
    return this.reload(this.host.broker.config)
  }

  reload({ bridges: configs }: Config): Promise<void> {
    return this.changes.run(async () => {
      for (const [name, bridge] of this.bridges) {
        if (!configs.some((config) => config.name === name)) await bridge.stop()
      }
      const kept = new Map<string, Bridge>()
      for (const config of configs) kept.set(config.name, await this.follow(config))
      this.bridges = kept
      await this.host.broker.turn.run(() => this.retireSessions())
    })
  }

  /** Starts or stops one; one that is down tries again at once. Nothing if there is none of that name. */
  switch(name: string, on: boolean): Promise<BridgeStatus | undefined> {
    return this.changes.run(async () => {
      const bridge = this.bridges.get(name)
      if (!on || bridge?.status.state === 'down') await bridge?.stop()
      if (on) bridge?.start()
      return bridge?.status
    })
  }

  async stop(): Promise<void> {
    await this.changes.run(() => Promise.all([...this.bridges.values()].map((bridge) => bridge.stop())))
  }

  private async follow(config: BridgeConfig): Promise<Bridge> {
    const old = this.bridges.get(config.name)
    if (old !== undefined && !differ(old.config, config)) return old
    const bridge = old ?? new (await import('./bridge.js')).Bridge(this.host, config)
    const runs = old === undefined || (await old.stop())
    this.forgetRemoved(config.name)
    bridge.reconfigure(config)
    await this.keepSession(bridge)
    if (runs) bridge.start()
    return bridge
  }

  /** If this fails, so does the next link, which tries again. */
  private async keepSession(bridge: Bridge): Promise<void> {
    await bridge.keepSession().catch((error: unknown) => {
      this.host.log.error({ bridge: bridge.config.name, why: messageOf(error) }, 'bridge cannot queue')
    })
  }

  /** A slip in the config must not cost a backlog, so only an operator ends a session that has one. */
  private retireSessions(): void {
    const { broker, monitor } = this.host
    for (const session of broker.sessions) {
      const { bridge: name, clientId } = session
      if (name === undefined || this.bridges.has(name) || this.removed.has(name)) continue
      if (clientId !== sessionIdOf(broker.config, name)) continue
      followRules(broker, session, [])
      if (waitingFor(session) === 0) {
        broker.sessions.end(session, 'deleted')
        continue
      }
      this.removed.set(name, { session, since: new Date().toISOString() })
      monitor.alarms.raise(alarmIdOf(name), {
        severity: 'warning',
        title: `Bridge ${name} has left the config, but has a backlog`,
        summary: `${waitingFor(session)} messages are kept for it, and no more are added`,
        fix: `Put the bridge back to send them, or drop them with \`hubctl sessions delete '${clientId}'\`.`,
        clientId,
      })
    }
  }

  private forgetRemoved(name: string): void {
    if (this.removed.delete(name)) this.host.monitor.alarms.clear(alarmIdOf(name))
  }

  /** Deleting a bridge's session drops its backlog; the bridge goes on with a new one. */
  private sessionEnded({ bridge: name }: Session): void {
    if (name === undefined) return
    this.forgetRemoved(name)
    this.changes.run(async () => {
      const bridge = this.bridges.get(name)
      if (bridge === undefined || this.host.broker.stopping) return
      const runs = await bridge.stop()
      await this.keepSession(bridge)
      if (runs) bridge.start()
    })
  }
}
