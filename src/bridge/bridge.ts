import { setTimeout as delay } from 'node:timers/promises'
import type { Session } from '../broker/index.js'
import { targetOf } from '../client/target.js'
import type { BridgeConfig } from '../config/config.js'
import { backOff } from '../pacing/back-off.js'
import { Serial } from '../pacing/serial.js'
import { unlessAborted } from '../pacing/unless-aborted.js'
import { messageOf } from '../text/user-error.js'
import { Connector, newBridgeState } from './connector.js'
import { BridgeHealth } from './health.js'
import { publishLocalStatus } from './local-status.js'
import { drainInbound, hasOwnInbound, mergeBacklog } from './session/former-session.js'
import { holdsLease, sessionIdOf, syncSubscriptions } from './session/local-session.js'
import { Ownership } from './session/ownership.js'
import { type BridgeHost, type BridgeStatus, backlogOf } from './status.js'

/** A link that lasted this long counts as a success, even if it had no messages to forward. */
const STEADY_MS = 10_000
/** How often a node checks whether it can take over the bridge, or has a former session to merge. */
const POLL_MS = 500

const pause = (ms: number, signal: AbortSignal): Promise<void> => delay(ms, undefined, { signal }).catch(() => {})

/** One bridge: it keeps its local session, and reconnects to the other broker whenever the link ends. */
export class Bridge {
  private readonly health: BridgeHealth
  private readonly ownership: Ownership
  private readonly shared = newBridgeState()
  private readonly claims = new Serial()
  private connector: Connector
  private running: { stop: AbortController; done: Promise<unknown> } | undefined = undefined

  constructor(
    private readonly host: BridgeHost,
    public config: BridgeConfig,
  ) {
    this.health = new BridgeHealth(host, config.name, (state) =>
      publishLocalStatus(host.broker, this.ownership.session, this.config, state),
    )
    this.ownership = new Ownership(host.broker, config.name)
    this.connector = new Connector(host.broker, config, this.shared, this.health)
  }

  get status(): BridgeStatus {
    const { config, health } = this
    const { broker } = this.host
    const { session, elsewhere } = this.ownership
    return {
      name: config.name,
      url: targetOf(config.url, config).shown,
      ...health.report,
      node: session && broker.cluster.peers ? broker.config.name : elsewhere?.node,
      ...backlogOf(session),
      ...this.shared.counts,
      connects: health.connects,
      clientId: sessionIdOf(config.name),
      remoteClientId: config.clientId ?? session?.remote?.clientId,
    }
  }

  /**
   * Claims the local session and subscribes it to the `out` rules, so that messages queue. Undefined if another node
   * runs the bridge.
   */
  keepSession(): Promise<Session | undefined> {
    const { broker } = this.host
    return this.claims.run(async () => {
      const session = await this.ownership.claim(this.config)
      if (session === undefined) return undefined
      await broker.turn.run(() => session.ended || syncSubscriptions(broker, session, this.config.out))
      await broker.saved()
      return session
    })
  }

  start(): void {
    if (this.running !== undefined) return
    const stop = new AbortController()
    this.health.enter('connecting')
    this.running = { stop, done: Promise.all([this.keepLinked(stop.signal), this.mergeFormerSessions(stop.signal)]) }
  }

  /** Returns whether the bridge was running. It keeps its session, so no other node runs it meanwhile. */
  async stop(): Promise<boolean> {
    const { running } = this
    if (running === undefined) return false
    running.stop.abort()
    await running.done
    this.running = undefined
    this.health.enter('stopped')
    return true
  }

  /** Call when the bridge has been removed from the config. */
  async remove(): Promise<void> {
    await this.stop()
    this.ownership.release()
  }

  /** Call only while the bridge is stopped. */
  reconfigure(config: BridgeConfig): void {
    this.config = config
    this.connector.rate.lift()
    this.connector = new Connector(this.host.broker, config, this.shared, this.health)
  }

  private async keepLinked(stop: AbortSignal): Promise<void> {
    const { health } = this
    const { broker } = this.host
    const moved = (): number => Object.values(this.shared.counts).reduce((sum, count) => sum + count)
    for (let failures = 0; !stop.aborted; failures++) {
      const [startedAt, before, connects] = [performance.now(), moved(), health.connects]
      const why = await this.link(stop).catch(messageOf)
      if (stop.aborted || broker.stopping) return
      const steady = health.connects > connects && performance.now() - startedAt > STEADY_MS
      if (why === undefined || moved() > before || steady) failures = 0
      if (why === undefined) health.enter('standby')
      else health.lost(why, failures > 0)
      await pause(why === undefined || !holdsLease(broker) ? POLL_MS : backOff(failures), stop)
    }
  }

  /** Returns why the link ended, or undefined if another node runs the bridge. */
  private async link(stop: AbortSignal): Promise<string | undefined> {
    // A claim may wait for the takeover of a dead node, and stopping the bridge must not wait for that.
    const session = await unlessAborted(this.keepSession(), stop)
    if (session === undefined) return undefined
    if (this.health.report.state === 'standby') this.health.enter('connecting')
    return this.connector.link(session, stop)
  }

  private async mergeFormerSessions(stop: AbortSignal): Promise<void> {
    const { ownership } = this
    for (let failures = 0; !stop.aborted; await pause(Math.max(POLL_MS, backOff(failures)), stop)) {
      if (this.host.broker.cluster.peers === undefined && ownership.formerIds.length === 0) return
      try {
        for (const clientId of ownership.session ? ownership.formerIds : []) await this.merge(clientId, stop)
        failures = 0
      } catch (error) {
        if (!stop.aborted) this.health.note(messageOf(error))
        failures++
      }
    }
  }

  private async merge(clientId: string, stop: AbortSignal): Promise<void> {
    const { config, ownership } = this
    const { broker } = this.host
    const former = await unlessAborted(ownership.takeFormer(clientId), stop)
    if (former === undefined) return
    if (former.subscriptions.size > 0 || former.deliveryQueue.queued.length > 0) {
      const session = await unlessAborted(this.keepSession(), stop)
      if (session === undefined) return
      await unlessAborted(mergeBacklog(broker, former, session), stop)
    }
    const current = ownership.session
    if (current === undefined) return
    if (hasOwnInbound(broker, former, current, config)) {
      // Remove the former session's remote subscriptions only once the bridge's own are in place.
      if (this.health.report.state !== 'connected') return
      await drainInbound(broker, former, config, this.shared, stop)
    }
    await broker.turn.run(
      () => stop.aborted || former.deliveryQueue.queued.length > 0 || broker.sessions.end(former, 'deleted'),
    )
  }
}
