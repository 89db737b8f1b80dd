import { Reason } from '../../mqtt/reasons.js'
import type { Message } from './message.js'

export interface DropKind {
  /** The explanation shown to users. It makes sense without further context. */
  sentence: string
  /** The config key to change. */
  key?: string
  /** The reason code for a 5.0 publisher, if the publish as a whole fails. */
  reason?: number
  /** MQTT or the client asked for it, so it is no problem. */
  expected?: true
}

const quota = Reason.quotaExceeded

const KINDS = {
  'no-subscribers': { sentence: 'no subscription matches', reason: Reason.noMatchingSubscribers, expected: true },
  denied: { sentence: 'the publisher has no permit for this topic', key: 'principals', reason: Reason.notAuthorized },
  'rate-limit': { sentence: 'the publisher is over its rate', key: 'limits.rate', reason: quota },
  hook: { sentence: 'a plugin stopped it', reason: Reason.noMatchingSubscribers },
  'hop-limit': { sentence: 'it has been copied too often, which suggests a loop', key: 'subscriptions' },
  'invalid-copy': { sentence: "the route's copy would not be a valid message", key: 'subscriptions' },
  'retained-full': { sentence: 'retained messages are at their limit', key: 'limits.retained', reason: quota },
  'store-full': { sentence: 'the store is full', key: 'storage.max', reason: quota },
  'state-full': { sentence: 'there is no memory to keep track of it', key: 'limits.state', reason: quota },
  'store-failing': { sentence: 'the store cannot be written', key: 'storage.dir', reason: quota },
  'backlog-full': {
    sentence: "a subscriber's backlog holds a quarter of the store, or half of limits.state",
    key: 'storage.max',
    reason: quota,
  },
  'cut-off': { sentence: 'this node has lost touch with its cluster', key: 'cluster.nats', reason: quota },
  'no-local': { sentence: 'the subscriber asked not to get its own messages', expected: true },
  'not-permitted': { sentence: 'the subscriber has no permit for this topic', key: 'principals' },
  offline: { sentence: 'the subscriber is offline, and QoS 0 is not kept', key: 'sessions.queue.qos0' },
  'queue-full': { sentence: 'the subscriber reads too slowly, and its queue is full', key: 'limits.queue' },
  'queue-length': { sentence: 'too many QoS 0 messages wait for it', key: 'message.egress.qos0.buffer.size' },
  'queue-max': { sentence: 'the subscriber has as many messages waiting as it may', key: 'sessions.queue.max' },
  'memory-full': { sentence: 'the subscriber holds more than its share of memory', key: 'limits.memory' },
  'too-large': { sentence: "it is larger than the subscriber's Maximum Packet Size" },
  expired: { sentence: 'its expiry interval passed while it waited' },
  retention: { sentence: 'it waited too long', key: 'message.ingress.qos1.cleanup.retention' },
  overflow: { sentence: 'it was the oldest in a full store', key: 'storage.overflow' },
  damaged: { sentence: 'it was in a damaged part of the store' },
  'session-ended': { sentence: "the subscriber's session ended first" },
  rejected: { sentence: 'its receiver refused it' },
  purged: { sentence: "an operator purged it from the subscriber's queue" },
} satisfies Record<string, DropKind>

/** Every reason for not delivering a message. The same value feeds the reason code, counters, log, trace and doctor. */
export type DropReason = keyof typeof KINDS
export const DROPS: Record<DropReason, DropKind> = KINDS

/** What became of a message at one recipient. */
export type Fate = 'sent' | 'queued' | DropReason

export interface DropOf<Subscriber> {
  reason: DropReason
  count: number
  /** Absent when several are dropped at once, or when the message is only on disk. */
  message?: Message
  /** The subscriber that missed the message. Absent if the publish as a whole failed. */
  session?: Subscriber
  /** Details, such as the permit that decided. */
  detail?: string
  /** The message had already been queued or sent, so its plan does not show this drop. */
  late?: true
}
