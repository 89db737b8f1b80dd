// The front door: all that other folders may import from the core, besides model/ and ports/.

export { Broker, TICK_MS } from './broker.js'
export { ForwardedMessages, forgetCursors } from './cluster/forwarded-messages.js'
export type { MirroredSession } from './cluster/gateway.js'
export type { Connection } from './connection/connection.js'
export { LocalClient, localIdentity } from './connection/local-client.js'
export {
  byRecipient,
  type DeadLetterQueue,
  type DeadLetters,
  newQueueId,
  RETAINED,
} from './dead-letters/dead-letters.js'
export { Retry, type RetryOutcome, sessionOf } from './dead-letters/retry.js'
export type { Drop, Events } from './events.js'
export type { Slots } from './persistence/backlog/slots.js'
export type { Contributor, Waiter } from './persistence/journal.js'
export { restore } from './persistence/restore.js'
export type { Delivery, Hop, Plan } from './routing/plan.js'
export { type RecentTopic, VALUE_BYTES } from './routing/recent-topics.js'
export type { RetainedMessage } from './routing/retained-message.js'
export { Route } from './routing/route.js'
export { Arena } from './runtime/arena.js'
export { IDS_PER_MS } from './runtime/message-ids.js'
export { Timer } from './runtime/timers.js'
export { inOrder, QueueCursor } from './session/queue-cursor.js'
export { NO_PERMITS, type Session, sameUser, whyRevoked } from './session/session.js'
export type { FilterSubscribers } from './subscription/filter-subscribers.js'
export type { Subscription } from './subscription/subscription.js'
