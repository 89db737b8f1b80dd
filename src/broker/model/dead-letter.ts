import type { Identity } from '../../auth/access.js'
import type { SubscriptionOptions } from './subscription-options.js'

/** Why a message was kept as a dead letter. Each text makes sense without further context. */
export const DEAD_LETTER_REASONS = {
  abandoned: 'its session had been offline for 48 hours and held a quarter of the store',
  expired: 'its session reached the default sessions.expiry',
  'owner-left': 'another user took the client id of its session',
  'not-permitted': "the config lacks its session's user or permit",
  'id-collision': 'the cluster that its broker joined had a session with the same client id',
  'retained-collision': 'the cluster that its broker joined had a retained message on the same topic',
  'session-lost': 'its session did not come back after NATS had lost it',
  'bridge-refused': 'its bridge could not deliver it',
  'bridge-no-rule': 'no rule of its bridge matches it any more',
  lost: 'stored data was lost',
} as const

export type DeadLetterReason = keyof typeof DEAD_LETTER_REASONS

/** The session that the messages were addressed to. */
export interface Recipient {
  clientId: string
  identity: Identity
  bridge?: string | undefined
}

/** What is stored of a dead-letter queue, besides its recipient's identity and its messages. */
export interface DeadLetterInfo {
  /** The recipient's client id. */
  clientId: string
  bridge?: string
  reason: DeadLetterReason
  /** Details of the first dead letter, or of the loss. */
  detail?: string
  /** The subscriptions of a session that has ended, so that a retry can recreate it. */
  subscriptions?: SubscriptionOptions[]
  /** For the reason `lost`, which has no letters: how many messages, as far as that is known. */
  lost?: number
}

export const describeReason = ({ reason, detail }: Pick<DeadLetterInfo, 'reason' | 'detail'>): string =>
  DEAD_LETTER_REASONS[reason] + (detail === undefined ? '' : `: ${detail}`)
