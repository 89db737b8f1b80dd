import type { Session } from '../broker/index.js'
import { differ } from '../config/changes.js'
import type { BridgeConfig, Config } from '../config/config.js'
import { Serial } from '../pacing/serial.js'
import { messageOf } from '../text/user-error.js'
import type { Bridge } from './bridge.js'
import { Orphans } from './orphans.js'
import { holdsLease, sessionIdOf } from './session.js'
import type { BridgeStatus, Host } from './status.js'

/** In a cluster, sessions of bridges come and go with takeovers. */
const REVIEW_MS = 1000

/** The bridges of the config, kept in step with it. */
export class Bridges {
  private bridges = new Map<string, Bridge>()
  private readonly orphans: Orphans
  private readonly changes = new Serial()
  private reviewer: NodeJS.Timeout | undefined = undefined

  constructor(private readonly host: Host) {
    this.orphans = new Orphans(host)
  }

  /** Whether another node has the session of any bridge. */
  get elsewhere(): boolean {
    return [...this.host.broker.sessions.ofBridges].some(({ mirror }) => mirror)
  }

  list(): BridgeStatus[] {
    return [...[...this.bridges.values()].map(({ status }) => status), ...this.orphans.list()]
  }

  start(): Promise<void> {
    const { broker } = this.host
    broker.events.sessionEnded.on((session) => this.sessionEnded(session))
    if (broker.cluster.peers) this.reviewer = setInterval(() => this.reviewCluster(), REVIEW_MS)
    return this.reload(broker.config)
  }

  reload({ bridges: configs }: Config): Promise<void> {
    return this.changes.run(async () => {
      for (const [name, bridge] of this.bridges) {
        if (!configs.some((config) => config.name === name)) await bridge.remove()
      }
      const kept = new Map<string, Bridge>()
      for (const config of configs) kept.set(config.name, await this.follow(config))
      this.bridges = kept
      await this.reviewOrphans()
    })
  }

  /** Starts or stops one; one that is down tries again at once. Nothing if there is none of that name. */
  switch(name: string, on: boolean): Promise<BridgeStatus | undefined> {
    return this.changes.run(async () => {
      const bridge = this.bridges.get(name)
      if (!on || bridge?.status.state === 'down') await bridge?.stop()
      if (on && !this.host.broker.stopping) bridge?.start()
      return bridge?.status
    })
  }

  async stop(): Promise<void> {
    clearInterval(this.reviewer)
    await this.changes.run(() => Promise.all([...this.bridges.values()].map((bridge) => bridge.stop())))
  }

  private async follow(config: BridgeConfig): Promise<Bridge> {
    const old = this.bridges.get(config.name)
    if (old !== undefined && !differ(old.config, config)) return old
    const bridge = old ?? new (await import('./bridge.js')).Bridge(this.host, config)
    const runs = old === undefined || (await old.stop())
    this.orphans.forgetBridge(config.name)
    bridge.reconfigure(config)
    await this.keepSession(bridge)
    if (bridge.status.node === this.host.broker.config.name) await this.host.broker.cluster.peers?.caughtUp()
    if (runs) bridge.start()
    return bridge
  }

  /** If this fails, so does the next link, which tries again. */
  private async keepSession(bridge: Bridge): Promise<void> {
    if (!holdsLease(this.host.broker)) return
    await bridge.keepSession().catch((error: unknown) => {
      this.host.log.error({ bridge: bridge.config.name, why: messageOf(error) }, 'bridge cannot queue')
    })
  }

  /** A stop ends when the session leaves this node, or nobody could make it stand by again. */
  private reviewCluster(): void {
    void this.reviewOrphans()
    for (const [name, { status }] of this.bridges) {
      if (status.state === 'stopped' && status.node !== this.host.broker.config.name) void this.switch(name, true)
    }
  }

  private reviewOrphans(): Promise<void> {
    const { broker } = this.host
    const isConfigured = (name: string): boolean => broker.config.bridges.some((bridge) => bridge.name === name)
    return broker.turn.run(() => this.orphans.review(isConfigured))
  }

  /** Deleting a bridge's session drops its backlog; the bridge goes on with a new one. */
  private sessionEnded({ bridge: name, clientId }: Session): void {
    if (name === undefined) return
    this.orphans.forgetBridge(name)
    const bridge = this.bridges.get(name)
    // At once, before another node makes one under another id at the other broker.
    if (bridge !== undefined && clientId === sessionIdOf(name) && !this.host.broker.stopping)
      void this.keepSession(bridge)
  }
}
