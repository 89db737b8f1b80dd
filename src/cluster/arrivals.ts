import type { Broker } from '../broker/broker.js'
import { Message } from '../broker/message.js'
import type { Passport } from '../broker/peers.js'
import { type Fate, Plan } from '../broker/plan.js'
import type { Session } from '../broker/session.js'
import type { Tag } from '../broker/subscription.js'
import type { QoS } from '../mqtt/packet.js'

/** Delivers messages that one member has routed already: no hook or route runs again, and a repeat is passed over. */
export class Arrivals {
  private message = new Message()
  /** The message's id on the node that it came from. */
  private id = 0
  /** For those who watch the flow of messages. */
  private readonly plan = new Plan()

  constructor(
    private readonly broker: Broker,
    private readonly from: { store: string; name: string },
  ) {}

  /** The deliveries that follow are of this message. */
  begin(message: Message): void {
    this.message = message
    this.id = message.id
    message.id = ++this.broker.router.lastId
    const { recentTopics } = this.broker
    if (message.origin.kind !== 'system') recentTopics.note(message, recentTopics.find(message.topic), false)
  }

  /** Nothing, for a repeat. */
  deliver(session: Session, qos: QoS, retain: boolean, tag: Tag | undefined): Fate | undefined {
    const { broker, message } = this
    if (qos !== 0 && tag?.handedOn !== true && !this.advance(session, tag?.group)) return undefined
    const permitted = tag?.trusted === true || session.permits.mayReceive(message.topic)
    const fate = permitted ? session.courier.deliver(message, qos, retain, tag) : 'not-permitted'
    if (fate !== 'sent' && fate !== 'queued') broker.router.missed(message, session, qos, fate)
    if (broker.events.routed.heard) this.record(session, qos, fate, tag?.group)
    return fate
  }

  /** Call while the last message is still valid. */
  finish(): void {
    const { plan } = this
    if (plan.deliveryCount === 0) return
    plan.hops[0].end = plan.deliveryCount
    this.broker.events.routed.emit(plan)
    plan.deliveryCount = 0
  }

  /** A session may get one message once by its own filters and once in each of its groups. */
  private advance(session: Session, group: string | undefined): boolean {
    const { cursors } = session.passport as Passport
    const key = group === undefined ? this.from.store : `${this.from.store} ${group}`
    if (this.id <= cursors[key]) return false
    cursors[key] = this.id
    this.broker.sessions.save(session)
    return true
  }

  private record(session: Session, qos: QoS, fate: Fate, group: string | undefined): void {
    const { plan, message } = this
    const filters = this.broker.subscriptions.trie.matching(message.topic).map(({ filter }) => filter)
    const subscription = (group === undefined ? filters : [group])
      .map((filter) => session.subscriptions.get(filter))
      .find(Boolean)
    if (subscription === undefined) return
    if (plan.deliveryCount === 0) {
      plan.reset(message, undefined)
      plan.via = { node: this.from.name, id: this.id }
    }
    plan.addDelivery(subscription, qos, false, fate)
  }
}

/** For a store that is gone, and so can repeat nothing. Each start of a node has a new one. */
export function forgetCursors({ sessions }: Broker, store: string): void {
  for (const session of sessions) {
    const cursors = session.passport?.cursors ?? {}
    for (const key of Object.keys(cursors)) {
      if (!key.startsWith(store)) continue
      delete cursors[key]
      sessions.save(session)
    }
  }
}
