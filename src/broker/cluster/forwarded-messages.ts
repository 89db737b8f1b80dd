import type { QoS } from '../../mqtt/packet.js'
import type { Events } from '../events.js'
import type { Fate } from '../model/drops.js'
import { Message } from '../model/message.js'
import type { ClusterIdentity } from '../model/saved-session.js'
import type { DeliveryOptions } from '../model/subscription-options.js'
import type { RecorderPort } from '../ports/recorder.js'
import { Plan } from '../routing/plan.js'
import type { RecentTopics } from '../routing/recent-topics.js'
import type { Router } from '../routing/router.js'
import type { MessageIds } from '../runtime/message-ids.js'
import type { Session } from '../session/session.js'
import type { Sessions } from '../session/sessions.js'
import type { Subscriptions } from '../subscription/subscriptions.js'

export interface ForwardedMessagesContext {
  readonly events: Pick<Events, 'routed'>
  readonly ids: MessageIds
  readonly recentTopics: RecentTopics
  readonly recorder: RecorderPort<Plan, Session> | undefined
  readonly router: Pick<Router, 'deliverRouted'>
  readonly sessions: Sessions
  readonly subscriptions: Pick<Subscriptions, 'trie'>
}

/** Delivers messages that another node has already routed: no hook or route runs again, and duplicates are skipped. */
export class ForwardedMessages {
  private message = new Message()
  /** The message's id on the node that it came from. */
  private id = 0
  /** Built only for the recorder and for listeners of the `routed` event. */
  private readonly plan = new Plan()

  constructor(
    private readonly context: ForwardedMessagesContext,
    private readonly from: { store: string; name: string; fork?: number },
  ) {}

  /** Sets the message for the `deliver` calls that follow. */
  begin(message: Message): void {
    this.message = message
    this.id = message.id
    this.context.ids.assign(message)
    const { recentTopics, recorder } = this.context
    message.recorded = recorder?.admitsArrival(message) === true
    if (message.origin.kind !== 'system') recentTopics.note(message, recentTopics.find(message.topic), false)
  }

  /** Returns undefined for a duplicate. */
  deliver(session: Session, qos: QoS, retain: boolean, options: DeliveryOptions | undefined): Fate | undefined {
    const { context, message } = this
    if (qos !== 0 && options?.handedOn !== true && !this.advance(session, options?.group)) return undefined
    const fate = context.router.deliverRouted(message, session, qos, retain, options)
    if (message.recorded || context.events.routed.heard) this.record(session, qos, fate, options?.group)
    return fate
  }

  /** Emits `routed` for the deliveries so far. Call while the last message is still valid. */
  finish(): void {
    const { plan } = this
    if (plan.deliveryCount === 0) return
    plan.hops[0].end = plan.deliveryCount
    if (this.message.recorded) this.context.recorder?.arrived(plan)
    this.context.events.routed.emit(plan)
    plan.deliveryCount = 0
  }

  /** False for a duplicate. A session may get a message once through its own filters and once in each of its groups. */
  private advance(session: Session, group: string | undefined): boolean {
    const { cursors } = session.passport as ClusterIdentity
    const { store, fork } = this.from
    const source = fork === undefined ? store : `${store}/${fork}`
    const key = group === undefined ? source : `${source} ${group}`
    if (this.id <= cursors[key]) return false
    cursors[key] = this.id
    this.context.sessions.save(session)
    return true
  }

  private record(session: Session, qos: QoS, fate: Fate, group: string | undefined): void {
    const { plan, message } = this
    const filters = this.context.subscriptions.trie.matching(message.topic).map(({ filter }) => filter)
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

/** Forgets the duplicate detection for a store that is gone and can resend nothing. Each start of a node has a new store. */
export function forgetCursors({ sessions }: ForwardedMessagesContext, store: string): void {
  for (const session of sessions) {
    const cursors = session.passport?.cursors ?? {}
    for (const key of Object.keys(cursors)) {
      if (!key.startsWith(store)) continue
      delete cursors[key]
      sessions.save(session)
    }
  }
}
