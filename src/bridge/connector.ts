import type { Broker, Session } from '../broker/index.js'
import { type Hangup, LinkError } from '../client/link-error.js'
import type { BridgeConfig, BridgeRule } from '../config/config.js'
import { Reason } from '../mqtt/reasons.js'
import { messageOf } from '../text/user-error.js'
import type { Counts, Crossing } from './crossing.js'
import { DeniedTopics } from './denied-topics.js'
import { Echoes } from './echoes.js'
import type { Health } from './health.js'
import { RateLimit } from './rate-limit.js'
import { Relay } from './relay.js'
import { RemoteEnd } from './remote-end.js'
import { remoteSessionOf, saveRemoteSession } from './remote-session.js'
import { CUT_OFF, distinct, holdsLease } from './session.js'
import { Suspect } from './suspect.js'
import { NO_RULE, type Obstacle, Way } from './way.js'

const LEASE_CHECK_MS = 250
/** Refusals of a login that bridge mode cannot have caused. */
const ABOUT_THE_USER: (number | undefined)[] = [Reason.badCredentials, Reason.notAuthorized]

/** What outlasts a change of the bridge's config. */
export interface Tally {
  counts: Counts
  suspect: Suspect
  echoes: Echoes
}

export const newTally = (): Tally => ({
  counts: { sent: 0, received: 0, dropped: 0, deadLettered: 0 },
  suspect: new Suspect(),
  echoes: new Echoes(),
})

export type LinkReports = Pick<Health, 'linked' | 'note' | 'held' | 'slowed' | 'takenOver'>

/** Makes links to the other broker under one config, one at a time. */
export class Connector {
  readonly rate: RateLimit
  private readonly denied = new DeniedTopics()
  /** Whether the other broker has the filters of this config. */
  private subscribed = false
  private hasBridgeMode: boolean | undefined = undefined

  /** `onIdle`: all has come in that the other broker had queued under rules that are gone. */
  constructor(
    private readonly broker: Broker,
    private readonly config: BridgeConfig,
    private readonly tally: Tally,
    private readonly reports: LinkReports,
    private readonly onIdle?: () => void,
  ) {
    this.rate = new RateLimit(config.rate, (rate) => reports.slowed(rate))
  }

  /** One link, from start to end. Returns why it ended. */
  async link(session: Session, stop: AbortSignal): Promise<string> {
    const bridgeMode = this.asksForBridgeMode(session)
    const { why, byRemote, loggedIn } = await this.attempt(session, bridgeMode, stop)
    if (!bridgeMode) return why
    if (loggedIn) this.hasBridgeMode = true
    if (loggedIn || byRemote === undefined || ABOUT_THE_USER.includes(byRemote.reason)) return why
    // Some brokers refuse it by closing the connection, but so does one that is restarting.
    if (byRemote.reason === Reason.unsupportedVersion) this.hasBridgeMode = false
    return this.hasBridgeMode ? why : (await this.attempt(session, false, stop)).why
  }

  /** Mosquitto keeps the options with which a filter was first subscribed, so a session that echoes goes on doing so. */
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
  ): Promise<Hangup & { loggedIn: boolean }> {
    const { broker, config } = this
    const idInUse = (packetId: number): boolean => session.deliveryQueue.inflight.awaits(packetId) !== 0
    const remote = await RemoteEnd.dial(config, () => broker.config.limits, idInUse)
    const hangUp = (): void => remote.hangUp('the bridge was stopped')
    if (stop.aborted) hangUp()
    stop.addEventListener('abort', hangUp)
    // Another node may be about to run the bridge.
    const leaseCheck =
      broker.cluster.peers && setInterval(() => holdsLease(broker) || remote.hangUp(CUT_OFF), LEASE_CHECK_MS)
    let loggedIn = false
    let relay: Relay | undefined
    try {
      const sessionPresent = await remote.logIn(
        config.clientId ?? remoteSessionOf(broker, session, config).clientId,
        bridgeMode,
      )
      loggedIn = true
      relay = await this.begin(remote, session, sessionPresent, remote.v5 || bridgeMode)
    } catch (error) {
      if (error !== undefined && !(error instanceof LinkError)) remote.hangUp(messageOf(error))
    }
    const hangup = await remote.ended
    stop.removeEventListener('abort', hangUp)
    clearInterval(leaseCheck)
    if (hangup.byRemote?.reason === Reason.sessionTakenOver) this.reports.takenOver()
    await relay?.end(hangup, stop.aborted)
    return { ...hangup, loggedIn }
  }

  /** Brings the other broker's filters in line with the rules, and lets messages flow. */
  private async begin(remote: RemoteEnd, session: Session, sessionPresent: boolean, noLocal: boolean): Promise<Relay> {
    const { broker, config, reports } = this
    const known = remoteSessionOf(broker, session, config)
    const current = distinct(config.in)
    if (!sessionPresent && session.remote?.rules.length && !config.cleanSession) {
      reports.note('the other broker has no session of ours any more, so what it had kept for us is lost')
    }
    // What the other broker queued under a rule that is gone still comes in under it.
    const retired = sessionPresent ? known.rules.filter((old) => !current.some(({ topic }) => topic === old.topic)) : []
    const rules = [...current, ...retired]
    const lastId = config.clientId ?? known.clientId
    const echoes = !noLocal || (sessionPresent && known.echoes && known.lastId === lastId) || undefined
    const state = { clientId: known.clientId, lastId, rules, echoes }
    await saveRemoteSession(broker, session, state)
    let refusedFilter: string | undefined
    // On 3.1.1, each SUBSCRIBE brings all retained messages again.
    if (!sessionPresent || !this.subscribed) {
      refusedFilter = await remote.subscribe(current)
      await remote.unsubscribe(retired)
      this.subscribed = refusedFilter === undefined
    }
    const refusedStatus = await remote.sayOnline()
    // A new session there starts its packet ids afresh, and those still held here would pass for repeats.
    if (!sessionPresent) await broker.turn.run(() => session.awaitingPubrel.clear())
    if (session.ended) throw new Error('its session has ended')
    const relay = new Relay(broker, config, session, this.crossingOf(session, rules, noLocal), remote)
    reports.linked(refusedFilter ?? refusedStatus)
    if (retired.length > 0 || this.onIdle !== undefined) {
      const forgetRetired = (): Promise<void> => saveRemoteSession(broker, session, { ...state, rules: current })
      // Both fail only with the link or the store, and the next link tries again.
      relay
        .inboundIdle()
        .then(forgetRetired)
        .then(this.onIdle)
        .catch(() => {})
    }
    return relay
  }

  private crossingOf(session: Session, inRules: BridgeRule[], noLocal: boolean): Crossing {
    const { config, rate, reports } = this
    const { counts, suspect, echoes } = this.tally
    const identity = `${session.remote?.clientId} ${session.createdAt}`
    return {
      out: new Way(config.out, `out ${identity}`, inRules),
      in: new Way(inRules, `in ${identity}`),
      counts,
      suspect,
      denied: this.denied,
      rate,
      echoes: noLocal ? undefined : echoes,
      drop: (direction, obstacle, topic) => this.drop(direction === 'out' ? session : undefined, obstacle, topic),
      deadLetter: (packetId, obstacle, topic) => this.deadLetter(session, packetId, obstacle, topic),
      held: (why) => reports.held(why),
    }
  }

  private drop(session: Session | undefined, { reason, why }: Obstacle, topic?: string): void {
    const { broker } = this
    const detail = `${topic ?? 'a message'} did not ${session ? 'leave' : 'come in'} by bridge ${this.config.name}: ${why}`
    this.tally.counts.dropped++
    this.reports.note(detail)
    broker.turn.later(() => broker.drops.report({ reason, count: 1, session, detail, late: true }))
  }

  private deadLetter(session: Session, packetId: number, obstacle: Obstacle, topic = 'a message'): void {
    const { broker } = this
    const { inflight } = session.deliveryQueue
    const reason = obstacle === NO_RULE ? 'bridge-no-rule' : 'bridge-refused'
    this.tally.counts.deadLettered++
    this.reports.note(`${topic} did not leave, and is kept as a dead letter: ${obstacle.why}`)
    broker.turn.later(() => {
      if (inflight.awaits(packetId) !== 0)
        broker.deadLetters.take(session, [inflight.slot(packetId)], reason, obstacle.why)
    })
  }
}
