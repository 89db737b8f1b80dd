import { setImmediate as nextTurn } from 'node:timers/promises'
import { Dice } from '../dice.js'
import { lostSessions, outOfOrder, repeatedAtQos2, undelivered, wrongRetained } from '../promises.js'
import { RoamingPublisher, RoamingSubscriber } from '../roaming.js'
import { FAULTS } from './faults.js'
import { NatsServers } from './network.js'
import { Node } from './node.js'
import { withRecycledMemory } from './recycling.js'
import { Scheduler } from './scheduler.js'
import { traceLine } from './trace.js'

const TOPICS = ['load/0', 'load/1']
/** How long the cluster may take to keep its promises, once the faults have ended. */
const RECOVERY_MS = 90_000

/** One seed's run: a cluster starts, clients use it while faults strike, and then all is mended and checked. */
export class Schedule {
  readonly scheduler = new Scheduler()
  readonly dice
  readonly nats
  readonly nodes
  readonly lateness
  readonly breaches = []
  /** The names of the faults that struck. */
  readonly struck = []
  readonly publishers = []
  private readonly subscribers = []
  private readonly group = []
  readonly trace

  /** `lines` gets all that happens. */
  constructor(
    seed,
    private readonly faults = FAULTS,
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

  /** Returns the promises that were broken. */
  async run() {
    const crashed = (error) => this.breaches.push(`a node would have crashed: ${error.stack}`)
    process.on('unhandledRejection', crashed)
    await withRecycledMemory(() => this.scheduler.run(this.play())).catch(crashed)
    await nextTurn()
    process.off('unhandledRejection', crashed)
    return this.breaches
  }

  private get clients() {
    return [...this.publishers, ...this.subscribers, ...this.group]
  }

  private async play() {
    const { dice, scheduler, nodes } = this
    await Promise.all(nodes.map((node) => node.start()))
    this.addSubscriber()
    for (const qos of [1, 2]) this.publishers.push(new RoamingPublisher(`pub${qos}`, this.network, qos))
    if (dice.chance(0.3)) {
      for (const id of ['member0', 'member1'])
        this.group.push(new RoamingSubscriber(id, this.network, '$share/g/load/+'))
    }
    await this.until(() => this.clients.filter(({ online }) => !online))

    const faults = []
    for (let count = 1 + dice.below(3); count > 0; count--) {
      await this.useCluster()
      const name = dice.pick(Object.keys(this.faults))
      const node = dice.pick(nodes)
      this.trace?.('FAULT', name, node.name)
      this.struck.push(name)
      const fault = this.faults[name](this, node)
      faults.push(fault)
      await this.useCluster()
      if (dice.chance(0.5)) await Promise.race([fault, scheduler.sleep(dice.below(10_000))])
    }
    await this.useCluster()
    await Promise.all(faults)
    this.trace?.('MENDED')

    for (const client of this.clients) if (client.link === undefined) client.roam()
    await this.until(() => this.unsettled())
    // One more from each shows that the subscriptions still work, and brings out any repeat that is still queued.
    for (const publisher of this.publishers) if (publisher.ready) publisher.publish({ topic: TOPICS[0] })
    if (this.breaches.length === 0) await this.until(() => this.unsettled())
    this.breaches.push(...this.harmDone())
  }

  /** A few things that clients do, close enough together to be under way when a fault strikes. */
  private async useCluster() {
    const { dice } = this
    for (let count = 1 + dice.below(4); count > 0; count--) {
      const roll = dice.below(20)
      if (roll < 12) this.publish(dice.pick(this.publishers))
      else if (roll < 18) dice.pick(this.clients).roam()
      else if (roll < 19) dice.pick(this.clients).leave()
      else this.addSubscriber()
      await this.scheduler.sleep(dice.duration(0.5, 100))
    }
  }

  private publish(publisher) {
    const { dice } = this
    for (let count = 1 + dice.below(2); count > 0 && publisher.ready; count--) {
      const retain = dice.chance(0.3)
      publisher.publish({ topic: dice.pick(TOPICS), retain, ...(retain && dice.chance(0.2) && { payload: '' }) })
    }
  }

  private addSubscriber() {
    this.subscribers.push(new RoamingSubscriber(`sub${this.subscribers.length}`, this.network, 'load/+'))
  }

  private readonly network = {
    dial: (...ends) => this.dice.pick(this.nodes).dial(...ends),
    now: () => this.scheduler.now,
    after: (ms, task) => this.scheduler.after(ms, task),
  }

  /** Waits until nothing is amiss. What still is after the time for recovery is a breach. */
  private async until(amiss) {
    const { scheduler } = this
    const deadline = scheduler.now + RECOVERY_MS
    for (let wait = 20; amiss().length > 0; wait = Math.min(1.5 * wait, 1000)) {
      if (scheduler.now > deadline) return void this.breaches.push(...amiss())
      await scheduler.sleep(wait)
    }
  }

  /** What must come right in time. */
  private unsettled() {
    const { nodes, publishers, clients } = this
    const waiting = [
      ...nodes
        .filter(
          ({ listening, cluster }) => !listening || cluster.cutOff || cluster.roster.entries.size !== nodes.length,
        )
        .map(({ name, cluster }) => `${name} is not one of ${nodes.length} members: ${cluster.cutOff}`),
      ...clients.filter(({ online }) => !online).map(({ clientId }) => `${clientId} cannot connect`),
      ...publishers.filter(({ pending }) => pending.size > 0).map(({ clientId }) => `${clientId} gets no answer`),
    ]
    if (waiting.length > 0) return waiting
    const owners = ({ clientId }) => nodes.filter(({ broker }) => broker.sessions.get(clientId)).length
    const retained = (topic) => nodes.map(({ broker }) => retainedBy(broker, topic))
    return [
      ...clients
        .filter((client) => owners(client) !== 1)
        .map((client) => `${client.clientId} has ${owners(client)} owners`),
      ...this.recipients.flatMap((members) => undelivered(publishers, members)),
      ...TOPICS.flatMap((topic) => wrongRetained(publishers, topic, retained(topic))),
    ]
  }

  /** What no wait can undo. */
  private harmDone() {
    const { publishers } = this
    return [
      ...lostSessions(this.clients),
      ...this.recipients.flatMap((members) => repeatedAtQos2(publishers, members)),
      ...this.subscribers.flatMap((subscriber) => outOfOrder(publishers, subscriber)),
    ]
  }

  private get recipients() {
    return [this.group, ...this.subscribers.map((subscriber) => [subscriber])]
  }
}

function retainedBy({ retained }, topic) {
  const messages = [...retained.trie.values()].map((entry) => entry.toMessage())
  return `${messages.find((message) => `${message.topic}` === topic)?.payload ?? ''}`
}
