import type { Topic } from '../topics/topic.js'

/**
 * Some brokers close the link after each message that they deny: Mosquitto 2.0.11 does with `max_queued_messages 0`. So that
 * this does not cost a link for every message, those already waiting on that topic count as denied too. Later ones are tried.
 */
export class DeniedTopics {
  /** How many messages have left the backlog. */
  private position = 0
  /** By topic: the position of the last message that it applies to. */
  private readonly until = new Map<string, number>()
  private last = 0

  deny(topic: string, waiting: number): void {
    this.last = this.position + waiting
    this.until.set(topic, this.last)
  }

  has(topic: Topic): boolean {
    return this.until.size > 0 && this.position < (this.until.get(topic.toString()) ?? 0)
  }

  /** A message has left the backlog. */
  advance(): void {
    if (this.until.size > 0 && ++this.position >= this.last) this.until.clear()
  }
}
