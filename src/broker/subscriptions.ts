import { lowerQos } from '../mqtt/packet.js'
import { parseRequestedFilter, type RequestedFilter } from '../topics/filter.js'
import type { Topic } from '../topics/topic.js'
import { Trie } from '../topics/trie.js'
import type { Broker } from './broker.js'
import type { Courier } from './courier.js'
import { COST, textBytes } from './memory-budget.js'
import { Message } from './message.js'
import type { RecentTopic } from './recent-topics.js'
import type { Route } from './route.js'
import { RouteTable } from './route-table.js'
import type { Session } from './session.js'
import { SharedGroup } from './shared-group.js'
import { type SavedSubscription, Subscription, type SubscriptionOptions } from './subscription.js'

const NOBODY: readonly Audience[] = []
/** A longer list of matches is not remembered: one for each recent topic could take any amount of memory. */
const MAX_REMEMBERED = 64

/** All who want the messages of one filter. */
export class Audience {
  subscriptions: Subscription[] | undefined = undefined
  /** By the filter as requested. */
  groups: Map<string, SharedGroup> | undefined = undefined
  routes: Route[] | undefined = undefined
  /** The last list of matches that ended with it. */
  lastList: readonly Audience[] = NOBODY

  constructor(public filter: string) {}
}

const handed = new Message()
const filterCost = (filter: string): number => COST.filter + textBytes(filter)

/** Subscriptions and routes, in one trie, so that one walk finds both. */
export class Subscriptions {
  readonly trie = new Trie<Audience>()
  /** Of this node's sessions. */
  count = 0
  private readonly found: Audience[] = []
  readonly routes = new RouteTable<Audience>(
    { ensure: (filter) => this.audienceOf(filter), prune: (audience) => this.prune(audience) },
    (work) => this.broker.turn.clock.defer(work),
  )
  private lastKey = 0

  constructor(private readonly broker: Broker) {}

  /** Topics that match the same filters mostly get the very same list, by which a run knows its messages. */
  matching(topic: Topic, recent: RecentTopic | undefined): readonly Audience[] {
    if (recent !== undefined && recent.matchedIn === this.trie.version) return recent.audiences as readonly Audience[]
    const audiences = this.walk(topic)
    if (recent !== undefined && audiences.length <= MAX_REMEMBERED) {
      recent.audiences = audiences
      recent.matchedIn = this.trie.version
    }
    return audiences
  }

  /** Replaces one with the same filter. [MQTT-3.8.4-3] */
  subscribe(session: Session, options: SubscriptionOptions, parsed: RequestedFilter): Subscription {
    const old = session.subscriptions.get(options.requested)
    const { retainHandling = 0 } = options
    // [MQTT-3.3.1-9] [MQTT-3.3.1-10] [MQTT-3.3.1-11]
    const wantsRetained =
      retainHandling === 0 || (retainHandling === 1 && old === undefined) || old?.replay !== undefined
    const subscription = this.add(session, options, parsed)
    if (wantsRetained && parsed.group === undefined) this.broker.pump.startReplay(subscription)
    const same = old !== undefined && JSON.stringify(old.options) === JSON.stringify(subscription.options)
    if (!same) this.broker.events.subscribed.emit(subscription)
    return subscription
  }

  /** False if there was none. */
  unsubscribe(session: Session, requested: string): boolean {
    const subscription = this.remove(session, requested)
    if (subscription !== undefined) this.broker.events.unsubscribed.emit(subscription)
    return subscription !== undefined
  }

  /** `subscribe`, with no event and no retained messages. The filter must be valid. */
  add(
    session: Session,
    options: SubscriptionOptions,
    parsed = parseRequestedFilter(options.requested) as RequestedFilter,
  ): Subscription {
    const key = session.stored ? ++this.lastKey : 0
    const subscription = new Subscription(session, key, options, parsed)
    this.remove(session, options.requested)
    this.enter(subscription)
    if (!session.parked) this.list(subscription)
    this.save(subscription)
    return subscription
  }

  /** `unsubscribe`, with no event. */
  remove(session: Session, requested: string): Subscription | undefined {
    const subscription = session.subscriptions.get(requested)
    if (subscription === undefined) return undefined
    this.broker.pump.stopReplay(subscription)
    session.subscriptions.delete(requested)
    this.tally(subscription, -1)
    if (!session.parked) this.unlist(subscription)
    if (subscription.key !== 0) this.broker.journal.remove('subscriptions', subscription.key)
    return subscription
  }

  /** Takes the session's subscriptions out of the trie, or puts them back. */
  setParked(session: Session, parked: boolean): void {
    if (session.parked === parked) return
    session.parked = parked
    for (const subscription of session.subscriptions.values()) {
      const owed = subscription.owesRetained || subscription.replay !== undefined
      subscription.owesRetained = parked && owed
      if (parked) {
        this.broker.pump.stopReplay(subscription)
        this.unlist(subscription)
      } else {
        this.list(subscription)
        if (owed) this.broker.pump.startReplay(subscription)
      }
    }
  }

  save(subscription: Subscription): void {
    if (subscription.key !== 0) this.broker.journal.put('subscriptions', subscription.key, subscription)
  }

  restore(key: number, row: Buffer): void {
    const saved: SavedSubscription = JSON.parse(row.toString())
    const session = this.broker.sessions.byKey(saved.session)
    this.lastKey = key
    // In a salvaged store, or after a crash while a large session was being freed.
    if (session === undefined || session.deadLetters !== undefined)
      return this.broker.journal.remove('subscriptions', key)
    const subscription = new Subscription(session, key, saved, parseRequestedFilter(saved.requested) as RequestedFilter)
    this.enter(subscription)
    this.list(subscription)
    if (saved.replaying) this.broker.pump.startReplay(subscription)
  }

  /** Gives a slot whose session ended to another member of its group. False if it cannot. */
  handOn(slot: number, from?: Courier): boolean {
    const { backlog } = this.broker
    const { slots } = backlog
    const requested = slots.tag(slot)?.group
    // [MQTT-4.8.2-5]
    if (requested === undefined || (slots.qos(slot) === 2 && slots.packetId(slot) !== 0)) return false
    const group = this.trie.get((parseRequestedFilter(requested) as RequestedFilter).filter)?.groups?.get(requested)
    if (group === undefined) return false
    const message = backlog.read(slot, handed)
    const member = group.choose(message?.topic, slots.qos(slot))
    const { courier, key, ended } = member.session
    if (ended) return false
    from?.queue.remove(slot)
    const qos = lowerQos(slots.qos(slot), member.qos)
    const tag = member.handedOnTag
    group.chosen(member)
    if (message !== undefined && courier.stores(qos) && !backlog.isStored(slot)) {
      courier.enqueue(message, qos, slots.retain(slot), tag)
      backlog.free(slot)
    } else {
      slots.address(slot, key, qos, slots.retain(slot), tag)
      backlog.touch(slot)
      courier.adopt(slot)
    }
    return true
  }

  /** Gives the list that was made before, if it is the same. */
  private walk(topic: Topic): readonly Audience[] {
    const { found } = this
    const count = this.trie.match(topic, found)
    this.broker.turn.spent += Trie.lastForks
    if (count === 0) return NOBODY
    if (count > MAX_REMEMBERED) return found.slice(0, count)
    const last = found[count - 1]
    let same = last.lastList.length === count
    for (let index = 0; same && index < count - 1; index++) same = last.lastList[index] === found[index]
    if (!same) last.lastList = found.slice(0, count)
    return last.lastList
  }

  private enter(subscription: Subscription): void {
    subscription.session.subscriptions.set(subscription.requested, subscription)
    this.tally(subscription, 1)
  }

  private tally(subscription: Subscription, change: 1 | -1): void {
    const { session, cost, filter } = subscription
    if (!session.mirror) this.count += change
    this.broker.memory.subscriptions.bytes += change * cost
    session.subscriptionBytes += change * (cost + Trie.largestGrowth(filter.split('/').length, 0) / 2)
    session.patterns?.count(subscription, change)
  }

  private audienceOf(filter: string): Audience {
    const { trie } = this
    const { bytes, size } = trie
    const audience = trie.ensure(filter, () => new Audience(filter))
    if (trie.size > size) this.broker.memory.subscriptions.bytes += trie.bytes - bytes + filterCost(filter)
    return audience
  }

  private list(subscription: Subscription): void {
    const { session, requested } = subscription
    const audience = this.audienceOf(subscription.filter)
    subscription.checkPermits(this.broker.hooks.grantors)
    session.hasLocal ||= subscription.local
    subscription.index = 0
    if (subscription.group !== undefined) {
      const group = audience.groups?.get(requested) ?? new SharedGroup()
      audience.groups = (audience.groups ?? new Map()).set(requested, group)
      if (group.members.length === 0) this.broker.memory.subscriptions.bytes += COST.sharedGroup
      subscription.sharedGroup = group
      group.add(subscription)
    } else if (audience.subscriptions === undefined) audience.subscriptions = [subscription]
    else subscription.index = audience.subscriptions.push(subscription) - 1
  }

  private unlist(subscription: Subscription): void {
    const { requested } = subscription
    const audience = this.trie.get(subscription.filter) as Audience
    const { groups, subscriptions = [] } = audience
    const group = subscription.sharedGroup
    if (group !== undefined) {
      group.remove(subscription)
      if (group.members.length === 0) {
        groups?.delete(requested)
        this.broker.memory.subscriptions.bytes -= COST.sharedGroup
      }
      if (groups?.size === 0) audience.groups = undefined
    } else {
      const last = subscriptions.pop() as Subscription
      last.index = subscription.index
      if (last !== subscription) subscriptions[last.index] = last
      if (subscriptions.length === 0) audience.subscriptions = undefined
    }
    this.prune(audience)
  }

  private prune(audience: Audience): void {
    if (audience.subscriptions || audience.groups || audience.routes) return
    const { bytes, size } = this.trie
    this.trie.delete(audience.filter)
    if (this.trie.size < size)
      this.broker.memory.subscriptions.bytes -= bytes - this.trie.bytes + filterCost(audience.filter)
    // Old lists may still hold it, and must not keep its filter or a chain of others alive through it.
    audience.filter = ''
    audience.lastList = NOBODY
  }
}
