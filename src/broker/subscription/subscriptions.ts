import { lowerQos } from '../../mqtt/packet.js'
import { countLevels, parseRequestedFilter, type RequestedFilter } from '../../topics/filter.js'
import type { Topic } from '../../topics/topic.js'
import { Trie } from '../../topics/trie.js'
import type { Events } from '../events.js'
import { Message } from '../model/message.js'
import type { SavedSubscription, SubscriptionOptions } from '../model/subscription-options.js'
import type { Backlog } from '../persistence/backlog/backlog.js'
import type { Journal } from '../persistence/journal.js'
import type { Hooks } from '../ports/hooks.js'
import type { RecentTopic } from '../routing/recent-topics.js'
import { RouteTable } from '../routing/route-table.js'
import { COST, type MemoryBudget, textBytes } from '../runtime/memory-budget.js'
import type { Turn } from '../runtime/turn.js'
import type { DeliveryQueue } from '../session/delivery-queue.js'
import type { QueueDrainer } from '../session/queue-drainer.js'
import type { Session } from '../session/session.js'
import { FilterSubscribers, NO_MATCHES } from './filter-subscribers.js'
import { SharedGroup } from './shared-group.js'
import { Subscription } from './subscription.js'

/** A longer list of matches is not cached: one for each recent topic could take any amount of memory. */
const MAX_CACHED_MATCHES = 64

const reassigned = new Message()
const createSubscribers = (filter: string): FilterSubscribers => new FilterSubscribers(filter)
const filterCost = (filter: string): number => COST.filter + textBytes(filter)

export interface SubscriptionsContext {
  readonly backlog: Backlog
  readonly events: Pick<Events, 'subscribed' | 'unsubscribed'>
  readonly hooks: Pick<Hooks, 'grantors'>
  readonly journal: Journal
  readonly memory: MemoryBudget
  readonly drainer: Pick<QueueDrainer, 'startReplay' | 'stopReplay'>
  readonly sessions: { byKey(key: number): Session | undefined }
  readonly turn: Turn
}

/** Subscriptions and routes, in one trie, so that one walk finds both. */
export class Subscriptions {
  readonly trie = new Trie<FilterSubscribers>()
  private subscriptionCount = 0
  private readonly found: FilterSubscribers[] = []
  readonly routes = new RouteTable<FilterSubscribers>(
    { ensure: (filter) => this.subscribersOf(filter), prune: (subscribers) => this.prune(subscribers) },
    (work) => this.context.turn.clock.defer(work),
  )
  private lastKey = 0

  constructor(private readonly context: SubscriptionsContext) {}

  /** The number of subscriptions, not counting those of mirrors. */
  get count(): number {
    return this.subscriptionCount
  }

  /** Topics that match the same filters mostly get the same array, which `PublishBatch` compares by identity. */
  matching(topic: Topic, recent: RecentTopic | undefined): readonly FilterSubscribers[] {
    if (recent !== undefined && recent.matchedIn === this.trie.version)
      return recent.matches as readonly FilterSubscribers[]
    const matches = this.walk(topic)
    if (recent !== undefined && matches.length <= MAX_CACHED_MATCHES) {
      recent.matches = matches
      recent.matchedIn = this.trie.version
    }
    return matches
  }

  /** Replaces one with the same filter. [MQTT-3.8.4-3] */
  subscribe(session: Session, options: SubscriptionOptions, parsed: RequestedFilter): Subscription {
    const old = session.subscriptions.get(options.requested)
    const { retainHandling = 0 } = options
    // [MQTT-3.3.1-9] [MQTT-3.3.1-10] [MQTT-3.3.1-11]
    const wantsRetained =
      retainHandling === 0 || (retainHandling === 1 && old === undefined) || old?.replay !== undefined
    const subscription = this.add(session, options, parsed)
    if (wantsRetained && parsed.group === undefined) this.context.drainer.startReplay(subscription)
    const same = old !== undefined && JSON.stringify(old.options) === JSON.stringify(subscription.options)
    if (!same) this.context.events.subscribed.emit(subscription)
    return subscription
  }

  /** False if there was none. */
  unsubscribe(session: Session, requested: string): boolean {
    const subscription = this.remove(session, requested)
    if (subscription !== undefined) this.context.events.unsubscribed.emit(subscription)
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
    this.addToSession(subscription)
    if (!session.parked) this.addToTrie(subscription)
    this.save(subscription)
    return subscription
  }

  /** `unsubscribe`, with no event. */
  remove(session: Session, requested: string): Subscription | undefined {
    const subscription = session.subscriptions.get(requested)
    if (subscription === undefined) return undefined
    this.context.drainer.stopReplay(subscription)
    session.subscriptions.delete(requested)
    this.tally(subscription, -1)
    if (!session.parked) this.removeFromTrie(subscription)
    if (subscription.key !== 0) this.context.journal.remove('subscriptions', subscription.key)
    return subscription
  }

  /** Takes the session's subscriptions out of the trie, or puts them back. */
  setParked(session: Session, parked: boolean): void {
    if (session.parked === parked) return
    session.parked = parked
    for (const subscription of session.subscriptions.values()) {
      const needsReplay = subscription.replayPending || subscription.replay !== undefined
      subscription.replayPending = parked && needsReplay
      if (parked) {
        this.context.drainer.stopReplay(subscription)
        this.removeFromTrie(subscription)
      } else {
        this.addToTrie(subscription)
        if (needsReplay) this.context.drainer.startReplay(subscription)
      }
    }
  }

  save(subscription: Subscription): void {
    if (subscription.key !== 0) this.context.journal.put('subscriptions', subscription.key, subscription)
  }

  restore(key: number, row: Buffer): void {
    const saved: SavedSubscription = JSON.parse(row.toString())
    const session = this.context.sessions.byKey(saved.session)
    this.lastKey = key
    // In a salvaged store, or after a crash while a large session was being freed.
    if (session === undefined || session.deadLetters !== undefined)
      return this.context.journal.remove('subscriptions', key)
    const subscription = new Subscription(session, key, saved, parseRequestedFilter(saved.requested) as RequestedFilter)
    this.addToSession(subscription)
    this.addToTrie(subscription)
    if (saved.replaying) this.context.drainer.startReplay(subscription)
  }

  /** Gives a slot whose session ended to another member of its group. False if it cannot. */
  handOn(slot: number, from?: DeliveryQueue): boolean {
    const { backlog } = this.context
    const { slots } = backlog
    const requested = slots.options(slot)?.group
    // [MQTT-4.8.2-5]
    if (requested === undefined || (slots.qos(slot) === 2 && slots.packetId(slot) !== 0)) return false
    const group = this.trie.get((parseRequestedFilter(requested) as RequestedFilter).filter)?.groups?.get(requested)
    if (group === undefined) return false
    const message = backlog.read(slot, reassigned)
    const member = group.choose(message?.topic, slots.qos(slot))
    const { deliveryQueue, key, ended } = member.session
    if (ended) return false
    from?.queued.remove(slot)
    const qos = lowerQos(slots.qos(slot), member.qos)
    const options = member.handedOnOptions
    group.chosen(member)
    if (message !== undefined && deliveryQueue.stores(qos) && !backlog.isStored(slot)) {
      deliveryQueue.enqueue(message, qos, slots.retain(slot), options)
      backlog.free(slot)
    } else {
      slots.address(slot, key, qos, slots.retain(slot), options)
      backlog.touch(slot)
      deliveryQueue.adopt(slot)
    }
    return true
  }

  /** Matches the topic in the trie. Reuses the previous array if the result is the same. */
  private walk(topic: Topic): readonly FilterSubscribers[] {
    const { found } = this
    const count = this.trie.match(topic, found)
    this.context.turn.spent += Trie.lastForks
    if (count === 0) return NO_MATCHES
    if (count > MAX_CACHED_MATCHES) return found.slice(0, count)
    const last = found[count - 1]
    let same = last.lastList.length === count
    for (let index = 0; same && index < count - 1; index++) same = last.lastList[index] === found[index]
    if (!same) last.lastList = found.slice(0, count)
    return last.lastList
  }

  private addToSession(subscription: Subscription): void {
    subscription.session.subscriptions.set(subscription.requested, subscription)
    this.tally(subscription, 1)
  }

  private tally(subscription: Subscription, change: 1 | -1): void {
    const { session, cost, filter } = subscription
    if (!session.mirror) this.subscriptionCount += change
    this.context.memory.subscriptions.bytes += change * cost
    session.subscriptionBytes += change * (cost + Trie.largestGrowth(countLevels(filter), 0) / 2)
    session.patterns?.count(subscription, change)
  }

  private subscribersOf(filter: string): FilterSubscribers {
    const { trie } = this
    const { bytes, size } = trie
    const subscribers = trie.ensure(filter, createSubscribers)
    if (trie.size > size) this.context.memory.subscriptions.bytes += trie.bytes - bytes + filterCost(filter)
    return subscribers
  }

  private addToTrie(subscription: Subscription): void {
    const { session, requested } = subscription
    const subscribers = this.subscribersOf(subscription.filter)
    subscription.checkPermits(this.context.hooks.grantors)
    session.hasLocal ||= subscription.local
    if (subscription.group !== undefined) {
      const group = subscribers.groups?.get(requested) ?? new SharedGroup()
      subscribers.groups = (subscribers.groups ?? new Map()).set(requested, group)
      if (group.members.length === 0) this.context.memory.subscriptions.bytes += COST.sharedGroup
      subscription.sharedGroup = group
      group.add(subscription)
    } else subscribers.addUnshared(subscription)
  }

  private removeFromTrie(subscription: Subscription): void {
    const { requested } = subscription
    const subscribers = this.trie.get(subscription.filter) as FilterSubscribers
    const { groups } = subscribers
    const group = subscription.sharedGroup
    if (group !== undefined) {
      group.remove(subscription)
      if (group.members.length === 0) {
        groups?.delete(requested)
        this.context.memory.subscriptions.bytes -= COST.sharedGroup
      }
      if (groups?.size === 0) subscribers.groups = undefined
    } else subscribers.removeUnshared(subscription)
    this.prune(subscribers)
  }

  private prune(subscribers: FilterSubscribers): void {
    if (subscribers.unshared || subscribers.groups || subscribers.routes) return
    const { bytes, size } = this.trie
    this.trie.delete(subscribers.filter)
    if (this.trie.size < size)
      this.context.memory.subscriptions.bytes -= bytes - this.trie.bytes + filterCost(subscribers.filter)
    // Cached lists may still point to it. Clear it, so that they keep neither its filter nor other lists alive.
    subscribers.filter = ''
    subscribers.lastList = NO_MATCHES
  }
}
