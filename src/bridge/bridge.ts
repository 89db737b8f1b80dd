import { setTimeout as delay } from 'node:timers/promises'
import type { IConnackPacket } from 'mqtt-packet'
import type { Session } from '../broker/session.js'
import { dial } from '../client/dial.js'
import { targetOf } from '../client/target.js'
import type { BridgeConfig } from '../config/config.js'
import { Frame } from '../mqtt/frame.js'
import { messageOf, UserError } from '../text/user-error.js'
import { backOff, type Counts, type Crossing } from './crossing.js'
import { Echoes } from './echoes.js'
import { Health } from './health.js'
import { LocalEnd } from './local-end.js'
import { Relay } from './relay.js'
import type { RemoteEnd } from './remote-end.js'
import { distinct, followRules, sessionIdOf, waitingFor } from './session.js'
import type { BridgeStatus, Host } from './status.js'
import { Suspect } from './suspect.js'
import { type Obstacle, Way } from './way.js'

const SUBSCRIBE_MS = 20_000
/** A link that lasted this long worked, even if it had nothing to carry. */
const STEADY_MS = 10_000

/** One bridge: its session here, and one link after another to the other broker. */
export class Bridge {
  private readonly health: Health
  private readonly counts: Counts = { sent: 0, received: 0, dropped: 0 }
  private readonly suspect = new Suspect()
  private readonly echoes = new Echoes()
  private connects = 0
  /** The filters that the other broker may hold for us, and whether they are those of the rules. */
  private filtersThere: string[] = []
  private subscribed = false
  private running: { stop: AbortController; done: Promise<void> } | undefined = undefined

  constructor(
    private readonly host: Host,
    public config: BridgeConfig,
  ) {
    this.health = new Health(host, config.name)
  }

  get clientId(): string {
    return sessionIdOf(this.host.broker.config, this.config.name)
  }

  get status(): BridgeStatus {
    const { config, clientId, connects } = this
    const session = this.host.broker.sessions.get(clientId)
    const backlog = session ? waitingFor(session) : 0
    const backlogBytes = session?.courier.queue.storedBytes ?? 0
    const url = targetOf(config.url, config).shown
    return { name: config.name, url, ...this.health.report, backlog, backlogBytes, ...this.counts, connects, clientId }
  }

  /** Makes sure that its session is there and follows the rules, so that messages queue with or without a link. */
  async keepSession(): Promise<Session> {
    const { broker } = this.host
    const { name } = this.config
    const squatter = broker.sessions.get(this.clientId)
    if (squatter && squatter.bridge !== name) await broker.turn.run(() => broker.sessions.end(squatter, 'owner-left'))
    let session = broker.sessions.get(this.clientId)
    if (session === undefined) {
      const local = new LocalEnd(broker, name)
      session = await local.opened
      const why = await local.hangUp('its session is ready', true)
      if (session === undefined) throw new UserError(`this broker refused the bridge's session: ${why}`)
    }
    const kept = session
    await broker.turn.run(() => kept.ended || followRules(broker, kept, this.config.out))
    await broker.saved()
    return kept
  }

  start(): void {
    if (this.running !== undefined) return
    const stop = new AbortController()
    this.health.enter('connecting')
    this.running = { stop, done: this.keepLinked(stop.signal) }
  }

  /** Returns whether it was running. */
  async stop(): Promise<boolean> {
    const { running } = this
    if (running === undefined) return false
    running.stop.abort()
    await running.done
    this.running = undefined
    this.health.enter('stopped')
    return true
  }

  /** While it is stopped. */
  reconfigure(config: BridgeConfig): void {
    this.config = config
    this.subscribed = false
  }

  private async keepLinked(stop: AbortSignal): Promise<void> {
    const moved = (): number => this.counts.sent + this.counts.received + this.counts.dropped
    for (let failures = 0; ; failures++) {
      const [startedAt, before, connects] = [performance.now(), moved(), this.connects]
      const why = await this.link(stop).catch(messageOf)
      if (stop.aborted || this.host.broker.stopping) return
      if (moved() > before || (this.connects > connects && performance.now() - startedAt > STEADY_MS)) failures = 0
      this.health.lost(why, failures > 0)
      await delay(backOff(failures), undefined, { signal: stop }).catch(() => {})
      if (stop.aborted) return
    }
  }

  /** One link, from start to end. Returns why it ended. */
  private async link(stop: AbortSignal): Promise<string> {
    const { config } = this
    const { broker } = this.host
    const session = await this.keepSession()
    const { RemoteEnd } = await import('./remote-end.js')
    const remote = new RemoteEnd(config, await dial(targetOf(config.url, config)), () => broker.config.limits)
    const hangUp = (): void => remote.hangUp('the bridge was stopped')
    if (stop.aborted) hangUp()
    stop.addEventListener('abort', hangUp)
    // A session's waiting messages come before SUBACK does.
    const early: Frame[] = []
    let room = Math.max(broker.config.limits.queue, 2 * broker.config.limits.packetSize)
    remote.onPacket = (frame) => {
      early.push(Object.assign(new Frame(), frame))
      room -= Math.min(frame.end, frame.bytes.length) - frame.start
      if (room < 0) remote.hangUp('the broker sent more than limits.queue without answering SUBSCRIBE')
    }
    const login = await Promise.race([this.logIn(remote), remote.ended.then(() => undefined)])
    const relay = login && this.join(remote, session, login, early.splice(0))
    const hangup = await remote.ended
    stop.removeEventListener('abort', hangUp)
    await relay?.end(hangup, stop.aborted)
    return hangup.why
  }

  private async logIn(remote: RemoteEnd): Promise<{ connack: IConnackPacket; refusals: string[] }> {
    const connack = await remote.connected
    const rules = distinct(this.config.in)
    if (!connack.sessionPresent && this.connects > 0 && rules.length > 0) {
      this.health.note('the other broker has no session of ours any more, so what it had kept for us is lost')
    }
    // On 3.1.1, each SUBSCRIBE brings all retained messages again.
    if (connack.sessionPresent && this.subscribed) return { connack, refusals: [] }
    const timer = setTimeout(() => remote.hangUp('the broker does not answer SUBSCRIBE'), SUBSCRIBE_MS).unref()
    const filters = rules.map(({ topic }) => topic)
    const stale = this.filtersThere.filter((filter) => !filters.includes(filter))
    this.filtersThere = [...stale, ...filters]
    if (stale.length > 0) await remote.unsubscribe(stale)
    const refusals = await remote.subscribe(rules)
    clearTimeout(timer)
    if (remote.stream.writable) {
      this.filtersThere = filters
      this.subscribed = refusals.length === 0
    }
    return { connack, refusals }
  }

  private join(
    remote: RemoteEnd,
    session: Session,
    login: { connack: IConnackPacket; refusals: string[] },
    early: Frame[],
  ): Relay {
    const { broker } = this.host
    // A new session there starts its packet ids afresh, and those still held here would pass for repeats.
    if (!login.connack.sessionPresent) session.unreleased.clear()
    const relay = new Relay(broker, this.config, this.crossingOf(session), remote, login.connack)
    this.connects++
    this.health.linked(login.refusals[0])
    try {
      for (const frame of early) remote.onPacket(frame)
    } catch (error) {
      remote.hangUp(`what it sent is not valid MQTT (${messageOf(error)})`)
    }
    return relay
  }

  private crossingOf(session: Session): Crossing {
    const { config, counts, suspect } = this
    const identity = `${this.host.broker.config.name} ${config.name} ${session.createdAt}`
    return {
      out: new Way(config.out, `out ${identity}`),
      in: new Way(config.in, `in ${identity}`),
      counts,
      suspect,
      echoes: config.version < 5 && config.in.length > 0 ? this.echoes : undefined,
      drop: (direction, obstacle, topic, told) =>
        this.drop(direction === 'out' ? session : undefined, obstacle, topic, told),
      held: (why) => this.health.held(why),
    }
  }

  private drop(session: Session | undefined, { reason, why }: Obstacle, topic?: string, told?: boolean): void {
    const { broker } = this.host
    const detail = `${topic ?? 'a message'} did not ${session ? 'leave' : 'come in'} by bridge ${this.config.name}: ${why}`
    this.counts.dropped++
    this.health.note(detail)
    if (!told) broker.turn.later(() => broker.noteDrop({ reason, count: 1, session, detail, late: true }))
  }
}
