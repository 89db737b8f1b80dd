import { covers, overlaps } from '../topics/filter.js'
import { type Relation, searchFilters } from '../topics/filter-search.js'
import { levelKey, type Topic } from '../topics/topic.js'
import { Trie, type TrieNode } from '../topics/trie.js'
import type { PermitRule } from './principals.js'

const MAX_COMPARED = 32

/** `%c3` and the like are percent-encoding. */
const PLACEHOLDER = /%u|%c(?![\da-fA-F])/g

export const hasPlaceholder = (text: string): boolean => text.search(PLACEHOLDER) >= 0

/** Replaces each level that holds a placeholder with `+`, which gives a filter that covers every client. */
export function unbound(filter: string): string {
  if (!filter.includes('%')) return filter
  return filter
    .split('/')
    .map((level) => (hasPlaceholder(level) ? '+' : level))
    .join('/')
}

/** The values of the placeholder that would give a level of the filter the text that the topic has there. */
export function valuesIn(filter: string, placeholder: '%c' | '%u', topic: string): string[] {
  if (!filter.includes(placeholder)) return []
  const levels = topic.split('/')
  return filter.split('/').flatMap((level, index) => {
    const [before, after] = level.split(placeholder)
    return (after !== undefined && levels[index]?.slice(before.length, after ? -after.length : undefined)) || []
  })
}

/** The values of `%c` and `%u` for one client. A name that is not a valid single topic level leaves its value unset. */
export class PlaceholderValues {
  readonly clientId: string | undefined
  readonly username: string | undefined
  private readonly clientKey: string | undefined
  private readonly userKey: string | undefined
  /** The keys of levels that hold more than a placeholder, made at first use. */
  private keys: Map<string, string> | undefined = undefined

  constructor(clientId?: string, username?: string) {
    this.clientId = oneLevel(clientId)
    this.username = oneLevel(username)
    this.clientKey = this.clientId && levelKey(this.clientId)
    this.userKey = this.username && levelKey(this.username)
  }

  /** The `levelKey` of a level that holds a placeholder, with the values filled in. Undefined if one is unset. */
  keyOf(level: string): string | undefined {
    if (level === '%c') return this.clientKey
    if (level === '%u') return this.userKey
    this.keys ??= new Map()
    let key = this.keys.get(level)
    if (key === undefined) {
      key = levelKey(this.fill(level) ?? '')
      this.keys.set(level, key)
    }
    return key || undefined
  }

  private fill(level: string): string | undefined {
    let unset = false
    const filled = level.replace(PLACEHOLDER, (placeholder) => {
      const name = placeholder === '%c' ? this.clientId : this.username
      unset ||= name === undefined
      return name ?? ''
    })
    return unset ? undefined : filled
  }

  /**
   * The rule's filter with the values filled in. An unset value fails closed: a permit matches nothing, and a deny
   * matches any level.
   */
  bind({ filter, effect }: PermitRule): string | undefined {
    if (!filter.includes('%')) return filter
    const levels = filter.split('/')
    for (const [index, level] of levels.entries()) {
      if (!hasPlaceholder(level)) continue
      const name = this.fill(level)
      // Like a wildcard, a placeholder never matches a first level that starts with $.
      if (name === undefined ? effect === 'permit' : index === 0 && name.startsWith('$')) return undefined
      levels[index] = name ?? '+'
    }
    return levels.join('/')
  }
}

const oneLevel = (name: string | undefined): string | undefined => (name && !/[+#/]/.test(name) ? name : undefined)

interface IndexedRule {
  rule: PermitRule
  placeholders: { level: number; text: string }[]
}

/**
 * The permits, or the denies, of one action. All clients of a user share the index, so placeholders are compared after
 * the trie match.
 */
export class RuleIndex {
  /** Whether the rules include `#`, which matches every topic that does not start with `$`. */
  readonly everything: boolean
  private readonly trie = new Trie<IndexedRule[]>()
  private readonly found: IndexedRule[][] = []

  private static readonly empty = new RuleIndex([])

  /** Most users have no denies, so all empty indexes are one object. */
  static of(rules: PermitRule[]): RuleIndex {
    return rules.length === 0 ? RuleIndex.empty : new RuleIndex(rules)
  }

  private constructor(readonly rules: PermitRule[]) {
    this.everything = rules.some(({ filter }) => filter === '#')
    for (const rule of rules) {
      const placeholders = rule.filter
        .split('/')
        .flatMap((text, level) => (hasPlaceholder(text) ? [{ level, text }] : []))
      this.trie.ensure(unbound(rule.filter), () => []).push({ rule, placeholders })
    }
  }

  /** A rule that matches the topic. It allocates nothing. */
  match(topic: Topic, names: PlaceholderValues): PermitRule | undefined {
    const { found } = this
    const count = this.trie.match(topic, found)
    for (let at = 0; at < count; at++) {
      const entries = found[at]
      for (let next = 0; next < entries.length; next++)
        if (placeholdersMatch(entries[next], topic, names)) return entries[next].rule
    }
    return undefined
  }

  /** A rule that covers, or overlaps, the filter. */
  related(filter: string, relation: Relation, names: PlaceholderValues): PermitRule | undefined {
    if (this.rules.length === 0) return undefined
    const holds = ({ rule }: IndexedRule): boolean => {
      const bound = names.bind(rule)
      return bound !== undefined && (relation === 'covers' ? covers : overlaps)(bound, filter)
    }
    return searchFilters(this.trie, filter, relation, (entries) => entries.find(holds))?.rule
  }

  /**
   * The rule most similar to a topic or filter. This may run for every denied message, so only a few rules are
   * compared.
   */
  nearest(subject: string, names: PlaceholderValues): PermitRule | undefined {
    const levels = subject.split('/')
    let node: TrieNode<IndexedRule[]> = this.trie.root
    for (const level of levels) {
      const child = node.child(level) ?? node.plus
      if (!child) break
      node = child
    }
    let nearest: PermitRule | undefined
    let best = -1
    let compared = 0
    for (const entries of this.trie.values(node)) {
      for (const { rule } of entries) {
        const score = similarity((names.bind(rule) ?? rule.filter).split('/'), levels)
        if (score > best) [nearest, best] = [rule, score]
      }
      if (++compared === MAX_COMPARED) break
    }
    return nearest
  }
}

/** Scores 1 for each equal level, and a fraction for a wildcard or a level with a common prefix. */
export function similarity(filter: string[], subject: string[]): number {
  let score = 0
  for (const [index, level] of filter.slice(0, subject.length).entries()) {
    const [one, other] = [level.toLowerCase(), subject[index].toLowerCase()]
    let shared = 0
    while (shared < one.length && one[shared] === other[shared]) shared++
    score += level === '+' || level === '#' ? 0.5 : shared / Math.max(one.length, other.length, 1)
  }
  return score
}

function placeholdersMatch({ rule, placeholders }: IndexedRule, topic: Topic, names: PlaceholderValues): boolean {
  for (let at = 0; at < placeholders.length; at++) {
    const key = names.keyOf(placeholders[at].text)
    if (key === undefined ? rule.effect === 'permit' : !topic.levelIs(placeholders[at].level, key)) return false
  }
  return true
}
