import { wasRefused } from './message-lines.js'
import type { Recipient, WatchedMessage, WatchedSession } from './watched.js'

/** Messages with the same topic and payload, oldest first. */
interface Alike {
  messages: WatchedMessage[]
  removed: number
  /** For each session, the position after the last one that it was sent, counting the removed ones. */
  positions: Map<WatchedSession, number> | undefined
}

export function newRecipient(message: WatchedMessage, session: WatchedSession): Recipient {
  const none = undefined
  return { message, session, subscription: none, qos: 0, copiesLeft: 1, awaited: false, sentAt: none, dueOn: none }
}

/** The messages that have not been reported yet, by key. */
export class HeldMessages {
  private readonly byKey = new Map<number, Alike>()

  get empty(): boolean {
    return this.byKey.size === 0
  }

  add(message: WatchedMessage): void {
    const alike = this.byKey.get(message.key)
    if (alike === undefined) this.byKey.set(message.key, { messages: [message], removed: 0, positions: undefined })
    else alike.messages.push(message)
  }

  removeOldest(key: number): void {
    const alike = this.byKey.get(key) as Alike
    alike.messages.shift()
    alike.removed++
    if (alike.messages.length === 0) this.byKey.delete(key)
  }

  /**
   * Which of them a delivery to that session is: the oldest that it is expected to get, or else the oldest that it has
   * not had, or else another copy of the last.
   */
  recipientAt(session: WatchedSession, key: number): Recipient | undefined {
    const alike = this.byKey.get(key)
    if (alike === undefined) return undefined
    const { messages, removed } = alike
    const first = Math.max(0, (alike.positions?.get(session) ?? 0) - removed)
    // A session that is not expected to get the newest has no subscription that is known.
    const isKnown = messages.at(-1)?.recipients.has(session)
    for (let index = first; index < messages.length; index++) {
      const message = messages[index]
      const known = message.recipients.get(session)
      if (wasRefused(message) || (known === undefined ? isKnown : known.sentAt !== undefined)) continue
      if (messages.length > 1) alike.positions = (alike.positions ?? new Map()).set(session, removed + index + 1)
      const recipient = known ?? newRecipient(message, session)
      message.recipients.set(session, recipient)
      return recipient
    }
    const last = messages.at(-1)?.recipients.get(session)
    return last?.sentAt !== undefined && last.copiesLeft > 0 ? last : undefined
  }
}
