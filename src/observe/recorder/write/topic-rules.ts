import type { RecorderConfig } from '../../../config/config.js'
import { covers } from '../../../topics/filter.js'
import type { Topic } from '../../../topics/topic.js'
import { Trie } from '../../../topics/trie.js'
import { Share } from './fair-share.js'

/** What the settings say of a topic. From `EXCLUDED` on, the number also says which filter excludes it. */
export const ORDINARY = 0
export const PINNED = 1
export const EXCLUDED = 2

/** `recorder.exclude` and `recorder.pin`. Excluding wins. */
export class TopicRules {
  readonly any: boolean
  /** Counts what is left out: for each filter, and last for trees that have other topics too. */
  readonly excluded: Share[]
  /** Likewise for later deliveries, for each filter. */
  readonly excludedLater: Share[]
  /** A topic remembers its rule as a mark, `base` plus the rule. The marks of earlier settings are lower. */
  readonly base: number
  private readonly trie = new Trie<number>()
  private readonly found: number[] = []

  constructor(
    private readonly settings: Pick<RecorderConfig, 'exclude' | 'pin'>,
    earlier?: TopicRules,
  ) {
    const { exclude, pin } = settings
    this.any = exclude.length + pin.length > 0
    this.excluded = [...exclude.map((filter) => new Share({ filter })), new Share({})]
    this.excludedLater = exclude.map((filter) => new Share({ filter }))
    this.base = earlier ? earlier.base + EXCLUDED + earlier.excluded.length : 1
    for (const [index, filter] of exclude.entries()) this.trie.ensure(filter, () => EXCLUDED + index)
    for (const filter of pin) this.trie.ensure(filter, () => PINNED)
  }

  of(topic: Topic): number {
    let rule = ORDINARY
    for (let index = this.trie.match(topic, this.found); index-- > 0; ) rule = Math.max(rule, this.found[index])
    return rule
  }

  excludes(topic: string | undefined): boolean {
    return topic !== undefined && this.settings.exclude.some((filter) => covers(filter, topic))
  }

  /** `alone` is false if the message has other topics, through routes or a plugin. */
  shareOf(rule: number, alone: boolean): Share {
    return this.excluded[alone ? rule - EXCLUDED : this.excluded.length - 1]
  }

  laterShareOf(rule: number): Share {
    return this.excludedLater[rule - EXCLUDED]
  }
}
