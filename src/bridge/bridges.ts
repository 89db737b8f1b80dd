import type { Session } from '../broker/index.js'
import { differ } from '../config/changes.js'
import type { BridgeConfig, Config } from '../config/config.js'
import { Serial } from '../pacing/serial.js'
import { messageOf } from '../text/user-error.js'
import type { Bridge } from './bridge.js'
import { holdsLease, sessionIdOf } from './session/local-session.js'
import { Orphans } from './session/orphans.js'
import type { BridgeHost, BridgeStatus } from './status.js'

/** How often a cluster node reviews the bridges' sessions, which takeovers move between nodes. */
const REVIEW_MS = 1000

/** Runs the config's bridges, and applies changes to them on a reload. */
export class Bridges {
  private bridges = new Map<string, Bridge>()
  private readonly orphans: Orphans
  private readonly changes = new Serial()
  private reviewer: NodeJS.Timeout | undefined = undefined

  constructor(private readonly host: BridgeHost) {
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

  /**
   * Starts or stops a bridge. Starting one that is down retries immediately. Undefined if there is none of that name.
   */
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

  /** A failure is only logged, because the next connection attempt claims the session again. */
  private async keepSession(bridge: Bridge): Promise<void> {
    if (!holdsLease(this.host.broker)) return
    await bridge.keepSession().catch((error: unknown) => {
      this.host.log.error({ bridge: bridge.config.name, why: messageOf(error) }, 'bridge cannot queue')
    })
  }

  /**
   * Restarts a stopped bridge whose session has left this node, because `bridges start` would no longer reach it here.
   */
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

  /** Deleting a bridge's session drops its backlog. The bridge continues with a new session. */
  private sessionEnded({ bridge: name, clientId }: Session): void {
    if (name === undefined) return
    this.orphans.forgetBridge(name)
    const bridge = this.bridges.get(name)
    // Create it immediately, before another node creates one with a different client id at the other broker.
    if (bridge !== undefined && clientId === sessionIdOf(name) && !this.host.broker.stopping)
      void this.keepSession(bridge)
  }
}
