import { setImmediate as nextTurn } from 'node:timers/promises'
import mqttPacket from 'mqtt-packet'
import { LEASE_MS } from '../../../src/cluster/membership/membership.js'
import { connectPacket } from '../../support/raw-client.js'
import { Dice } from '../support/dice.js'
import {
  lostSessions,
  outOfOrder,
  queuedTwice,
  repeatedAtQos2,
  undelivered,
  wrongRetained,
} from '../support/promises.js'
import { RoamingPublisher, RoamingSubscriber } from '../support/roaming.js'
import { FAULTS, LOSSES } from './faults.js'
import { NatsServers } from './network.js'
import { Node } from './node.js'
import { withRecycledMemory } from './recycling.js'
import { Scheduler } from './scheduler.js'
import { traceLine } from './trace.js'
import { withCountedUuids } from './uuids.js'
import { WillClients } from './wills.js'

const RIVAL = 'rival'
const ignore = () => {}
const TOPICS = ['load/0', 'load/1']
/** How long the cluster may take to keep its promises, once the faults have ended. */
const RECOVERY_MS = 90_000

/**
 * One seed's run: a cluster starts, clients use it during faults, and then the faults end and the result is checked.
 */
export class Schedule {
  readonly scheduler = new Scheduler()
  readonly dice
  readonly nats
  readonly nodes
  /** Of every process that a node has run. */
  readonly clusters = []
  readonly lateness
  readonly breaches = []
  /** The names of the faults that struck. */
  readonly struck = []
  /** Whether a client was served while NATS lacked a store, and the node with its copy was away. */
  private missedStore = false
  /** By client id, the last time. */
  private readonly connectedAt = new Map()
  /** The ids that were given a new session in place of their old one, even if the client never saw it. */
  private readonly renewed = new Set()
  /** When a crash hid a loss in NATS, and the clients whose move or subscription may have been in it. */
  private hidden = undefined
  readonly forcedAt = []
  readonly publishers = []
  private readonly subscribers = []
  private readonly group = []
  /** A subscriber that is away from before the first fault until after the last. */
  private away = undefined
  readonly trace
  /** The node that clients connect to. If undefined, they pick one at random. */
  entry = undefined
  private faultsEnded = false

  /** If `lines` is given, a trace of every event is appended to it. */
  constructor(
    seed,
    private readonly faults = { ...FAULTS, ...LOSSES },
    lines?,
  ) {
    const dice = new Dice(seed)
    this.dice = dice
    this.trace = lines && ((...parts) => lines.push(traceLine(this.scheduler.now, parts)))
    // The smaller limit cuts commits and batches into parts.
    this.nats = new NatsServers(dice.pick([700, 1 << 20, 1 << 20]))
    this.lateness = dice.pick([0, 1000, 1000, 1000])
    this.nodes = ['a', 'b', 'c'].slice(0, 2 + dice.below(2)).map((name) => new Node(this, name))
  }

  /** Returns the promises that were broken. A `script` takes the place of the random clients and faults. */
  async run(script = () => this.playAtRandom()) {
    const crashed = (error) => this.breaches.push(`a node would have crashed: ${error.stack}`)
    process.on('unhandledRejection', crashed)
    await withCountedUuids(() => withRecycledMemory(() => this.scheduler.run(this.play(script)))).catch(crashed)
    await nextTurn()
    const breaches = [...this.breaches]
    // Node 20 keeps all that listens to a signal in memory until it is aborted.
    for (const { life } of this.clusters) life.abort()
    await nextTurn()
    process.off('unhandledRejection', crashed)
    return breaches
  }

  noteClient(membership, clientId, resumed) {
    this.missedStore ||= [...(membership?.entries.values() ?? [])].some(({ record }) => record.awaited)
    if (!resumed && this.connectedAt.has(clientId)) this.renewed.add(clientId)
    this.connectedAt.set(clientId, this.scheduler.now)
  }

  /** Call as nodes crash, if NATS loses what was written `since` and no running node can tell. */
  noteHiddenLoss(since) {
    const isNew = ({ clientId, subscribedAt }) => Math.max(this.connectedAt.get(clientId), subscribedAt) >= since
    this.hidden = { at: this.scheduler.now, clients: this.clients.filter(isNew) }
  }

  private get clients() {
    return [...this.publishers, ...this.subscribers, ...this.group]
  }

  private async play(script) {
    await Promise.all(this.nodes.map((node) => node.start()))
    await script(this)
    await this.checkPromises()
  }

  private async playAtRandom() {
    const { dice, scheduler, nodes } = this
    this.addSubscriber(dice.pick(['load/#', TOPICS[0]]))
    for (const qos of [1, 2]) this.addPublisher(qos)
    if (dice.chance(0.3)) {
      for (const id of ['member0', 'member1'])
        this.group.push(new RoamingSubscriber(id, this.network, '$share/g/load/#'))
    }
    await this.until(() => this.clients.filter(({ online }) => !online))
    if (dice.chance(0.2)) await this.subscribeAndLeave()
    if (dice.chance(0.1)) await this.withdrawWill()

    void this.runClients()
    const faults = []
    for (let count = 1 + dice.below(3); count > 0; count--) {
      await this.burst()
      const name = this.nextFault()
      const node = dice.pick(nodes)
      this.trace?.('FAULT', name, node.name)
      this.struck.push(name)
      faults.push(this.faults[name](this, node))
      await this.burst()
      if (dice.chance(0.5)) await Promise.race([faults.at(-1), scheduler.sleep(dice.below(10_000))])
    }
    await Promise.all(faults)
    await this.burst()
  }

  private async checkPromises() {
    this.faultsEnded = true
    this.trace?.('MENDED')

    this.wills.breakAll()
    for (const client of this.clients) if (client.link === undefined) client.roam()
    await this.until(() => this.unsettled())
    if (this.hidden !== undefined) this.hidden.backAt = this.scheduler.now - 1
    if (this.away !== undefined) this.subscribers.push(this.away)
    this.away?.roam()
    // One more message from each publisher shows that the subscriptions work, and flushes out any queued duplicate.
    for (const publisher of this.publishers) if (publisher.ready) publisher.publish({ topic: TOPICS[0] })
    if (this.breaches.length === 0) await this.until(() => this.unsettled())
    this.breaches.push(...this.permanentViolations(), ...this.wills.wronglyPublished(this.recipients.flat()))
  }

  /** NATS loses data at most once in a schedule. */
  private nextFault() {
    const hasLost = this.struck.some((name) => name in LOSSES)
    return this.dice.pick(Object.keys(this.faults).filter((name) => !(hasLost && name in LOSSES)))
  }

  private async runClients() {
    while (!this.faultsEnded) {
      await this.burst()
      await this.scheduler.sleep(this.dice.below(3000))
    }
  }

  /** A few client actions, close enough together to overlap. */
  private async burst() {
    const { dice } = this
    for (let count = 1 + dice.below(4); count > 0 && !this.faultsEnded; count--) {
      dice.pick(this.actions)()
      await this.scheduler.sleep(dice.duration(0.5, 100))
    }
  }

  /** An action that is listed several times happens more often. */
  private readonly actions = [
    ...Array(9).fill(() => this.publish(this.dice.pick(this.publishers))),
    ...Array(3).fill(() => this.publishAndRoam(this.dice.pick(this.publishers))),
    ...Array(5).fill(() => this.dice.pick(this.clients).roam()),
    () => this.dice.pick(this.clients).leave(),
    ...Array(2).fill(() => this.subscribeAndPublish()),
    () => this.connectRivals(),
    ...Array(2).fill(() => this.wills.connect({ stored: this.dice.chance(0.5), delay: this.dice.pick([0, 0, 2]) })),
    () => this.wills.breakOne(),
    () => this.dice.pick(this.nodes).compactLog(),
  ]

  /** Checks that messages published on the next node do not overtake those that the previous node still holds. */
  private async publishAndRoam(publisher) {
    this.publish(publisher)
    await this.scheduler.sleep(this.dice.duration(1, 30))
    if (!this.faultsEnded) publisher.roam()
    await this.scheduler.sleep(this.dice.duration(20, 300))
    if (!this.faultsEnded) this.publish(publisher)
  }

  private async subscribeAndLeave() {
    this.away = new RoamingSubscriber('away', this.network, 'load/#')
    await this.until(() => (this.away.subscribed ? [] : ['a client cannot subscribe']))
    this.away.leave()
  }

  /** Before any fault, because nothing tells a client when its DISCONNECT is stored. */
  private async withdrawWill() {
    const will = this.wills.connect()
    await this.until(() => (will.acknowledged ? [] : ['a client with a will cannot connect']))
    this.wills.withdrawOne()
    await this.scheduler.sleep(100)
  }

  /** Two clean clients with one id, who stay until they are disconnected. */
  connectRivals() {
    const bytes = mqttPacket.generate(connectPacket({ clientId: RIVAL }))
    for (let count = 0; count < 2; count++) this.network.dial(ignore, ignore, RIVAL).write(bytes)
  }

  private publish(publisher) {
    const { dice } = this
    for (let count = 1 + dice.below(2); count > 0 && publisher.ready; count--) {
      const retain = dice.chance(0.3)
      publisher.publish({ topic: dice.pick(TOPICS), retain, ...(retain && dice.chance(0.2) && { payload: '' }) })
    }
  }

  /** It has not been started. */
  addNode() {
    this.nodes.push(new Node(this, 'abcd'[this.nodes.length]))
    return this.nodes.at(-1)
  }

  addPublisher(qos) {
    const publisher = new RoamingPublisher(`pub${qos}`, this.network, qos)
    this.publishers.push(publisher)
    return publisher
  }

  addSubscriber(filter) {
    const subscriber = new RoamingSubscriber(`sub${this.subscribers.length}`, this.network, filter)
    this.subscribers.push(subscriber)
    return subscriber
  }

  /** Every node must know a subscription by its SUBACK. The topic is new, so no other subscription can hide a miss. */
  private async subscribeAndPublish() {
    const topic = `load/new/${this.subscribers.length}`
    const subscriber = this.addSubscriber(topic)
    for (let wait = 5; !subscriber.subscribed; wait = Math.min(2 * wait, 300)) await this.scheduler.sleep(wait)
    await this.scheduler.sleep(0.1)
    for (const publisher of this.publishers) if (publisher.ready && !this.faultsEnded) publisher.publish({ topic })
  }

  private readonly network = {
    dial: (...ends) => (this.entry ?? this.dice.pick(this.nodes)).dial(...ends),
    now: () => this.scheduler.now,
    after: (ms, task) => this.scheduler.after(ms, task),
  }

  readonly wills = new WillClients(this.network, TOPICS[0])

  /** Waits until `problems` returns none. Any that remain after `RECOVERY_MS` are violations. */
  private async until(problems) {
    const { scheduler } = this
    const deadline = scheduler.now + RECOVERY_MS
    for (let wait = 20; problems().length > 0; wait = Math.min(1.5 * wait, 1000)) {
      if (scheduler.now > deadline) return void this.breaches.push(...problems())
      await scheduler.sleep(wait)
    }
  }

  /** The problems that must clear up in time. */
  private unsettled() {
    const { nodes, publishers, clients } = this
    const waiting = [
      ...nodes
        .filter(
          ({ listening, cluster }) => !listening || cluster.cutOff || cluster.membership.entries.size !== nodes.length,
        )
        .map(({ name, cluster }) => `${name} is not one of ${nodes.length} members: ${cluster.cutOff}`),
      ...clients.filter(({ online }) => !online).map(({ clientId }) => `${clientId} cannot connect`),
      ...publishers.filter(({ pending }) => pending.size > 0).map(({ clientId }) => `${clientId} gets no answer`),
    ]
    if (waiting.length > 0) return waiting
    this.allowForForcedNodes()
    const owners = ({ clientId }) => nodes.filter(({ broker }) => broker.sessions.get(clientId)).length
    const retained = (topic) => nodes.map((node) => node.retained(topic))
    return [
      ...clients
        .filter((client) => owners(client) !== 1)
        .map((client) => `${client.clientId} has ${owners(client)} owners`),
      ...(owners({ clientId: RIVAL }) > 1 ? ['clean clients with one id are connected to several nodes'] : []),
      ...this.recipients.flatMap((members) => this.undeliveredTo(members)),
      ...TOPICS.flatMap((topic) => wrongRetained(publishers, topic, retained(topic))),
    ]
  }

  /** The violations that waiting cannot undo. docs/cluster.md gives the exceptions, of which none loses a message. */
  private permanentViolations() {
    const { missedStore, struck } = this
    const lossUnseen = struck.some((name) => /last/.test(name)) && struck.some((name) => /crash|restart/.test(name))
    const mayBeNew = missedStore || lossUnseen
    const merged = this.restoredTwice || this.hidden !== undefined
    const publishers = this.publishers.filter(({ clientId }) => !(mayBeNew && this.renewed.has(clientId)))
    const repeats = this.recipients.flatMap((members) => repeatedAtQos2(publishers, members))
    if (this.away !== undefined) repeats.push(...queuedTwice(publishers, this.away))
    const late = this.subscribers.flatMap((subscriber) => outOfOrder(publishers, subscriber))
    return [
      ...(mayBeNew ? [] : lostSessions(this.clients)),
      ...(merged ? [] : repeats),
      ...(merged || missedStore ? [] : late),
    ]
  }

  /**
   * A loss that no running node can notice hides what a node did since its last heartbeat, until it is back. What had
   * been kept for a hidden session waits for `dead-letters retry`, and a hidden subscription gets nothing more.
   */
  private undeliveredTo(members) {
    const sources = [...this.publishers, this.wills]
    const { hidden } = this
    if (hidden === undefined) return undelivered(sources, members)
    const kept = members.flatMap(({ clientId }) => this.nodes.flatMap((node) => node.deadLettersFor(clientId)))
    const isHidden = members.some((member) => hidden.clients.includes(member))
    const isOwed = ({ payload, sentAt, answeredAt }) =>
      !kept.includes(payload) && (!isHidden || answeredAt < hidden.at || sentAt > hidden.backAt)
    return undelivered(
      sources.map(({ sent }) => ({ sent: sent.filter(isOwed) })),
      members,
    )
  }

  /** Whether a store was taken over, and then again from a copy with more commits. */
  private get restoredTwice() {
    const { jetStream } = this.nats
    return jetStream.stream('hubctl-test-claims').messages.some((message) => {
      const versions = message.subject.includes('.ended.') ? jetStream.versionsOf(message) : []
      return new Set(versions.map(({ data }) => Number(data)).filter((commits) => commits >= 0)).size > 1
    })
  }

  /** A node that was forced to leave acknowledges until its lease ends, but learns of no new subscription. */
  private allowForForcedNodes() {
    for (const subscriber of this.recipients.flat()) {
      for (const time of this.forcedAt)
        if (subscriber.subscribedAt > time) subscriber.subscribedAt = Math.max(subscriber.subscribedAt, time + LEASE_MS)
    }
  }

  private get recipients() {
    return [this.group, ...this.subscribers.map((subscriber) => [subscriber])].filter(({ length }) => length > 0)
  }
}
