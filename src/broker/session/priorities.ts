import type { SessionsConfig } from '../../config/config.js'
import type { Topic } from '../../topics/topic.js'
import { Trie } from '../../topics/trie.js'

/** `sessions.queue.priorities`: which topics leave a queue first. */
export class Priorities {
  private trie = new Trie<number>()

  set(priorities: SessionsConfig['priorities']): void {
    this.trie = new Trie()
    for (const { topic, priority } of priorities) this.trie.ensure(topic, () => priority)
  }

  of(topic: Topic): number {
    return this.trie.size === 0 ? 0 : Math.max(0, ...this.trie.matching(topic))
  }
}
