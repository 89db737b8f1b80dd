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

/** An event of each message. A listener that says which topics it cares about may not be told of the others. */
class MessageSignal<Args extends unknown[]> extends Signal<Args> {
  /** Rises with each new listener. */
  version = 1
  private interests: ((topic: Topic) => boolean)[] = []

  /** `cares` always gives a topic the same answer. */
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
 * What the broker tells. Listeners run in the middle of its work: they must not throw, keep a message or plan,
 * or change the broker other than through `context.turn.later`.
 */
export class Events {
  readonly connected = new Signal<[connection: Connection, session: Session, resumed: boolean]>()
  /** A connection ended before CONNECT was accepted. */
  readonly refused = new Signal<[connection: Connection, ending: Ending]>()
  /** Comes while the session still shows what waited for it. */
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
  /** A PUBLISH is on its way out. `waited`: from a queue or a retained replay, not straight from its plan. */
  readonly sent = new MessageSignal<[session: Session, message: Message, qos: QoS, packetId: number, waited: boolean]>()
  /** PUBACK or PUBREC. */
  readonly acknowledged = new Signal<[session: Session, packetId: number, reason: number]>()
  /** Every drop but the expected ones. */
  readonly dropped = new Signal<[drop: Drop]>()
  /** Messages were kept as dead letters or, with the reason `lost`, are gone for good. `message`: only of a single one. */
  readonly deadLettered = new Signal<[info: DeadLetterInfo, count: number, message: Message | undefined]>()
  readonly deadLetterQueueClosed = new Signal<[queue: Session]>()
  /** A whole packet, before it is checked. CONNECT holds a password. */
  readonly packetReceived = new Signal<[connection: Connection, frame: Frame]>()
  /** Bytes as they go to the wire: whole packets, but for the payload of a large one, which follows by itself. */
  readonly bytesSent = new Signal<[connection: Connection, bytes: Buffer, start: number, end: number]>()
  /** The store began to fail, or with no reason, recovered. */
  readonly storeChanged = new Signal<[failure: string | undefined]>()
  /** An error in hubctl itself, which the broker outlived. */
  readonly bug = new Signal<[error: unknown]>()

  /** Whether anybody has to be told that a message to the topic was routed or sent. */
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
