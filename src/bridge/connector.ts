import type { Broker, Session } from '../broker/index.js'
import type { RemoteSession } from '../broker/model/saved-session.js'
import { ConnectionError, type DisconnectCause } from '../client/connection-error.js'
import type { BridgeConfig, BridgeRule } from '../config/config.js'
import { Reason } from '../mqtt/reasons.js'
import { messageOf } from '../text/user-error.js'
import { DeniedTopics } from './flow-control/denied-topics.js'
import { PoisonMessageDetector } from './flow-control/poison-message-detector.js'
import { RateLimit } from './flow-control/rate-limit.js'
import type { BridgeHealth } from './health.js'
import { retainedLocalStatus } from './local-status.js'
import type { BridgeCounts, RelayContext } from './relay/context.js'
import { BridgeDirection, type ForwardFailure, NO_RULE } from './relay/direction.js'
import { EchoFilter } from './relay/echo-filter.js'
import { Relay } from './relay/relay.js'
import { RemoteEnd } from './relay/remote-end.js'
import { CUT_OFF, distinct, holdsLease } from './session/local-session.js'
import { remoteSessionOf, saveRemoteSession } from './session/remote-session.js'

const LEASE_CHECK_MS = 250
/** Refusals of a login that bridge mode cannot have caused. */
const CREDENTIAL_REFUSALS: (number | undefined)[] = [Reason.badCredentials, Reason.notAuthorized]

/** The state that is kept when the bridge's config changes. */
export interface BridgeState {
  counts: BridgeCounts
  poison: PoisonMessageDetector
  echoes: EchoFilter
}

export const newBridgeState = (): BridgeState => ({
  counts: { sent: 0, received: 0, dropped: 0, deadLettered: 0 },
  poison: new PoisonMessageDetector(),
  echoes: new EchoFilter(),
})

export type LinkReports = Pick<BridgeHealth, 'linked' | 'note' | 'held' | 'slowed' | 'takenOver'>

/** Connects to the other broker under one config, one link at a time. */
export class Connector {
  readonly rate: RateLimit
  private readonly denied = new DeniedTopics()
  /** Whether the other broker has the subscriptions of this config. */
  private subscribed = false
  private hasBridgeMode: boolean | undefined = undefined

  /** `onIdle` is called once everything has arrived that the other broker had queued under removed rules. */
  constructor(
    private readonly broker: Broker,
    private readonly config: BridgeConfig,
    private readonly shared: BridgeState,
    private readonly reports: LinkReports,
    private readonly onIdle?: () => void,
  ) {
    this.rate = new RateLimit(config.rate, (rate) => reports.slowed(rate))
  }

  /** Runs one link until it ends, and returns why it ended. */
  async link(session: Session, stop: AbortSignal): Promise<string> {
    const bridgeMode = this.asksForBridgeMode(session)
    const { why, byRemote, loggedIn } = await this.attempt(session, bridgeMode, stop)
    if (!bridgeMode) return why
    if (loggedIn) this.hasBridgeMode = true
    if (loggedIn || byRemote === undefined || CREDENTIAL_REFUSALS.includes(byRemote.reason)) return why
    // Some brokers refuse bridge mode by closing the connection, but so does one that is restarting.
    if (byRemote.reason === Reason.unsupportedVersion) this.hasBridgeMode = false
    return this.hasBridgeMode ? why : (await this.attempt(session, false, stop)).why
  }

  /** Mosquitto keeps the options with which a filter was first subscribed, so a session that echoes keeps echoing. */
  private asksForBridgeMode(session: Session): boolean {
    const { config } = this
    const { clientId, lastId, rules, echoes } = remoteSessionOf(this.broker, session, config)
    const echoing = echoes && lastId === (config.clientId ?? clientId) && rules.length > 0 && !config.cleanSession
    return config.version < 5 && config.bridgeMode && this.hasBridgeMode !== false && !echoing
  }

  private async attempt(
    session: Session,
    bridgeMode: boolean,
    stop: AbortSignal,
  ): Promise<DisconnectCause & { loggedIn: boolean }> {
    const { broker, config } = this
    const idInUse = (packetId: number): boolean => session.deliveryQueue.inflight.awaits(packetId) !== 0
    const remote = await RemoteEnd.dial(config, () => broker.config.limits, idInUse)
    const disconnect = (): void => remote.disconnect('the bridge was stopped')
    if (stop.aborted) disconnect()
    stop.addEventListener('abort', disconnect)
    const currentId = (): string => config.clientId ?? remoteSessionOf(broker, session, config).clientId
    const clientId = currentId()
    const checkCluster = (): void => {
      // Without the lease, another node may be about to run the bridge.
      if (!holdsLease(broker)) remote.disconnect(CUT_OFF)
      else if (currentId() !== clientId) remote.disconnect('a repair of the cluster gave it its earlier client id back')
    }
    const leaseCheck = broker.cluster.peers && setInterval(checkCluster, LEASE_CHECK_MS)
    let loggedIn = false
    let relay: Relay | undefined
    try {
      const sessionPresent = await remote.logIn(clientId, bridgeMode)
      loggedIn = true
      relay = await this.begin(remote, session, sessionPresent, remote.v5 || bridgeMode)
    } catch (error) {
      if (error !== undefined && !(error instanceof ConnectionError)) remote.disconnect(messageOf(error))
    }
    const cause = await remote.ended
    stop.removeEventListener('abort', disconnect)
    clearInterval(leaseCheck)
    if (cause.byRemote?.reason === Reason.sessionTakenOver) this.reports.takenOver()
    await relay?.end(cause, stop.aborted)
    return { ...cause, loggedIn }
  }

  /** Updates the subscriptions at the other broker to match the rules, and starts relaying messages. */
  private async begin(remote: RemoteEnd, session: Session, sessionPresent: boolean, noLocal: boolean): Promise<Relay> {
    const { broker, config, reports } = this
    const known = remoteSessionOf(broker, session, config)
    const current = distinct(config.in)
    const lastId = config.clientId ?? known.clientId
    if (!sessionPresent && !config.cleanSession) await this.reportLostSession(session.remote, lastId)
    // Messages that the other broker queued under a removed rule are still received under that rule.
    const retired = sessionPresent ? known.rules.filter((old) => !current.some(({ topic }) => topic === old.topic)) : []
    const rules = [...current, ...retired]
    const echoes = !noLocal || (sessionPresent && known.echoes && known.lastId === lastId) || undefined
    const clean = config.cleanSession || undefined
    const state = { clientId: known.clientId, lastId, rules, echoes, clean, localStatus: retainedLocalStatus(config) }
    await saveRemoteSession(broker, session, state)
    let refusedFilter: string | undefined
    // On 3.1.1, each SUBSCRIBE brings all retained messages again.
    if (!sessionPresent || !this.subscribed) {
      refusedFilter = await remote.subscribe(current)
      await remote.unsubscribe(retired)
      this.subscribed = refusedFilter === undefined
    }
    const refusedStatus = await remote.publishOnlineStatus()
    // A new remote session reuses packet ids, so ids still awaiting PUBREL here would make new messages look like
    // duplicates.
    if (!sessionPresent) await broker.turn.run(() => session.awaitingPubrel.clear())
    if (session.ended) throw new Error('its session has ended')
    const relay = new Relay(broker, config, session, this.relayContextOf(session, rules, noLocal), remote)
    reports.linked(refusedFilter ?? refusedStatus)
    if (retired.length > 0 || this.onIdle !== undefined) {
      const forgetRetired = (): Promise<void> => saveRemoteSession(broker, session, { ...state, rules: current })
      // These fail only if the link or the store does, and the next link tries again.
      relay
        .inboundIdle()
        .then(forgetRetired)
        .then(this.onIdle)
        .catch(() => {})
    }
    return relay
  }

  /** `previous` describes the last link, and `clientId` is that of the new one, which found no session. */
  private async reportLostSession(previous: RemoteSession | undefined, clientId: string): Promise<void> {
    if (!previous?.rules.length || previous.clean || (previous.lastId ?? clientId) !== clientId) return
    const { broker, config } = this
    this.reports.note(
      'the other broker has no session of ours any more, so the messages that it had queued for us are lost',
    )
    if (previous.rules.every(({ qos }) => qos === 0)) return
    const loss = `The other broker lost the session of bridge ${config.name}, with any incoming messages that it had queued`
    await broker.turn.run(() => broker.deadLetters.noteLoss(loss))
  }

  private relayContextOf(session: Session, inRules: BridgeRule[], noLocal: boolean): RelayContext {
    const { config, rate, reports } = this
    const { counts, poison, echoes } = this.shared
    const identity = `${session.remote?.clientId} ${session.createdAt}`
    return {
      out: new BridgeDirection(config.out, `out ${identity}`, inRules),
      in: new BridgeDirection(inRules, `in ${identity}`),
      counts,
      poison,
      denied: this.denied,
      rate,
      echoes: noLocal ? undefined : echoes,
      drop: (direction, failure, topic) => this.drop(direction === 'out' ? session : undefined, failure, topic),
      deadLetter: (packetId, failure, topic) => this.deadLetter(session, packetId, failure, topic),
      held: (why) => reports.held(why),
    }
  }

  private drop(session: Session | undefined, { reason, why }: ForwardFailure, topic?: string): void {
    const { broker } = this
    const detail = `${topic ?? 'a message'} did not ${session ? 'leave' : 'come in'} by bridge ${this.config.name}: ${why}`
    this.shared.counts.dropped++
    this.reports.note(detail)
    broker.turn.later(() => broker.drops.report({ reason, count: 1, session, detail, late: true }))
  }

  private deadLetter(session: Session, packetId: number, failure: ForwardFailure, topic = 'a message'): void {
    const { broker } = this
    const { inflight } = session.deliveryQueue
    const reason = failure === NO_RULE ? 'bridge-no-rule' : 'bridge-refused'
    this.shared.counts.deadLettered++
    this.reports.note(`${topic} did not leave, and is kept as a dead letter: ${failure.why}`)
    broker.turn.later(() => {
      if (inflight.awaits(packetId) !== 0)
        broker.deadLetters.take(
          session,
          [inflight.slot(packetId)],
          reason,
          failure === NO_RULE ? undefined : failure.why,
        )
    })
  }
}
