import type { Topic } from '../../topics/topic.js'

/**
 * Some brokers close the link after each message that they deny, as Mosquitto 2.0.11 does with `max_queued_messages 0`.
 * To avoid a reconnect for every message, those already queued on a denied topic count as denied too. Later ones are
 * tried.
 */
export class DeniedTopics {
  /** How many messages have left the backlog. */
  private position = 0
  /** For each denied topic, the position of the last message that counts as denied. */
  private readonly until = new Map<string, number>()
  private last = 0

  deny(topic: string, waiting: number): void {
    this.last = this.position + waiting
    this.until.set(topic, this.last)
  }

  has(topic: Topic): boolean {
    return this.until.size > 0 && this.position < (this.until.get(topic.toString()) ?? 0)
  }

  /** Call when a message leaves the backlog. */
  advance(): void {
    if (this.until.size > 0 && ++this.position >= this.last) this.until.clear()
  }
}
