import type { Verdict } from '../auth/access.js'
import type { Frame } from '../mqtt/frame.js'
import type { QoS } from '../mqtt/packet.js'
import type { Topic } from '../topics/topic.js'
import type { Connection } from './connection/connection.js'
import type { DeadLetterInfo } from './model/dead-letter.js'
import type { DropOf } from './model/drops.js'
import type { Ending, SessionEnd } from './model/endings.js'
import type { Message } from './model/message.js'
import { Signal } from './ports/signal.js'
import type { Plan } from './routing/plan.js'
import type { RecentTopic } from './routing/recent-topics.js'
import type { RetainedMessage } from './routing/retained-message.js'
import type { Session } from './session/session.js'
import type { Subscription } from './subscription/subscription.js'

/** A per-message event. A listener that says which topics it cares about may be skipped for other topics. */
class MessageSignal<Args extends unknown[]> extends Signal<Args> {
  /** Rises with each new listener. */
  version = 1
  private interests: ((topic: Topic) => boolean)[] = []

  /** `cares` must always give the same answer for a topic, because answers are cached. */
  override on(listener: (...args: Args) => void, cares = (_topic: Topic): boolean => true): () => void {
    const stop = super.on(listener)
    this.version++
    this.interests = [...this.interests, cares]
    return () => {
      stop()
      this.interests = this.interests.filter((other) => other !== cares)
    }
  }

  cares(topic: Topic): boolean {
    for (let index = 0; index < this.interests.length; index++) if (this.interests[index](topic)) return true
    return false
  }
}

export type Drop = DropOf<Session>

/**
 * The broker's events. Listeners run in the middle of its work: they must not throw, keep a message or plan,
 * or change the broker other than through `turn.later`.
 */
export class Events {
  readonly connected = new Signal<[connection: Connection, session: Session, resumed: boolean]>()
  /** A connection ended before CONNECT was accepted. */
  readonly refused = new Signal<[connection: Connection, ending: Ending]>()
  /** Emitted while the session's queue is still intact. */
  readonly disconnected = new Signal<[connection: Connection, session: Session, ending: Ending]>()
  readonly sessionCreated = new Signal<[session: Session]>()
  readonly sessionEnded = new Signal<[session: Session, why: SessionEnd]>()
  /** A new filter, or changed options. */
  readonly subscribed = new Signal<[subscription: Subscription]>()
  readonly unsubscribed = new Signal<[subscription: Subscription]>()
  readonly subscribeRefused = new Signal<[session: Session, filter: string, verdict: Verdict, reason: number]>()
  /** Just before the will is routed. */
  readonly willFired = new Signal<[message: Message, why: string]>()
  /** A retained message was set or deleted on this node. */
  readonly retainedChanged = new Signal<[topic: string, entry: RetainedMessage | undefined]>()
  /** Every publish, also a refused one, once its plan has been carried out. */
  readonly routed = new MessageSignal<[plan: Plan]>()
  /** A Sparkplug birth or death was routed. Unlike a listener to `routed`, one here costs other messages nothing. */
  readonly birthOrDeath = new Signal<[message: Message]>()
  /** A PUBLISH is being sent. `waited` is true if it comes from a queue or a retained replay. */
  readonly sent = new MessageSignal<[session: Session, message: Message, qos: QoS, packetId: number, waited: boolean]>()
  /** PUBACK or PUBREC. */
  readonly acknowledged = new Signal<[session: Session, packetId: number, reason: number]>()
  /** Every drop but the expected ones. */
  readonly dropped = new Signal<[drop: Drop]>()
  /** Messages became dead letters or, with the reason `lost`, are gone. `message` is set only for a single one. */
  readonly deadLettered = new Signal<[info: DeadLetterInfo, count: number, message: Message | undefined]>()
  readonly deadLetterQueueClosed = new Signal<[queue: Session]>()
  /** A whole packet, before it is checked. CONNECT holds a password. */
  readonly packetReceived = new Signal<[connection: Connection, frame: Frame]>()
  /** Bytes as they go to the wire: whole packets, except that a large payload follows separately. */
  readonly bytesSent = new Signal<[connection: Connection, bytes: Buffer, start: number, end: number]>()
  /** The store began to fail, or recovered if `failure` is undefined. */
  readonly storeChanged = new Signal<[failure: string | undefined]>()
  /** An error in hubctl itself, which the broker survived. */
  readonly bug = new Signal<[error: unknown]>()

  /** Whether any listener wants `routed` or `sent` events for the topic. */
  watches(topic: Topic, recent: RecentTopic | undefined): boolean {
    const { routed, sent } = this
    if (!routed.heard && !sent.heard) return false
    const version = routed.version + sent.version
    if (recent?.unwatchedIn === version) return false
    if (routed.cares(topic) || sent.cares(topic)) return true
    if (recent !== undefined) recent.unwatchedIn = version
    return false
  }
}
