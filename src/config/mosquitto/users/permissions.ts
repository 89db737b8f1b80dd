// Mosquitto follows the first rule that matches, and in hubctl a deny always wins. This turns the one into the other.

import { BRIDGE_STATES } from '../../../auth/permits.js'
import { unbound } from '../../../auth/rule-index.js'
import { covers, overlaps } from '../../../topics/filter.js'
import { searchFilters } from '../../../topics/filter-search.js'
import { Trie } from '../../../topics/trie.js'
import type { Findings } from '../findings.js'
import type { Place } from '../lines.js'

export interface Rule {
  at: Place
  allow: boolean
  /** As a hubctl config has it. */
  filter: string
}

/** Mosquitto checks a subscription when it is made, and again for each message. */
export type Access = 'publish' | 'subscribe' | 'receive'

export interface Permission {
  action: 'pub' | 'sub'
  permit: string[]
  deny?: string[]
}

export interface Topics {
  permit: string[]
  deny: string[]
}

class FilterSet {
  private readonly trie = new Trie<Set<string>>()

  constructor(filters: string[] = []) {
    for (const filter of filters) this.add(filter)
  }

  add(filter: string): void {
    this.trie.ensure(unbound(filter), () => new Set()).add(filter)
  }

  covers(filter: string, counts = (_other: string): boolean => true): boolean {
    const pick = (others: Set<string>): true | undefined =>
      [...others].some((other) => counts(other) && covers(other, filter)) || undefined
    return searchFilters(this.trie, unbound(filter), 'covers', pick) === true
  }

  /** The filters that overlap this one for some client. */
  overlapping(filter: string): string[] {
    const found: string[] = []
    searchFilters(this.trie, unbound(filter), 'overlaps', (others) => {
      found.push(...[...others].filter((other) => overlaps(unbound(other), unbound(filter))))
      return undefined
    })
    return found
  }
}

/** The topics that rules allow, if the first match decides. Where that cannot be said exactly, it is fewer. */
export function allowedBy(rules: Rule[], findings: Findings): Topics {
  const earlier = new FilterSet()
  const reached = rules.filter(({ filter }) => {
    const hidden = earlier.covers(filter)
    earlier.add(filter)
    return !hidden
  })
  const later = new FilterSet()
  const needed = reached.toReversed().filter(({ allow, filter }) => {
    if (allow) later.add(filter)
    return allow || later.overlapping(filter).length > 0
  })
  const topics: Topics = { permit: [], deny: [] }
  const permitted = new FilterSet()
  for (const { at, allow, filter } of needed.toReversed()) {
    topics[allow ? 'permit' : 'deny'].push(filter)
    const [overruled] = allow ? [] : permitted.overlapping(filter)
    if (allow) permitted.add(filter)
    if (overruled !== undefined)
      findings.changed(at, `the deny ${filter} now also wins over ${overruled}`, 'Narrow it in the new config.')
  }
  return topics
}

/** The topics that are in both sets. */
export function inBoth(one: Topics, other: Topics): Topics {
  const others = new FilterSet(other.permit)
  const permit = one.permit.flatMap((filter) => others.overlapping(filter).flatMap((met) => common(filter, met) ?? []))
  return { permit, deny: [...one.deny, ...other.deny] }
}

/** The filter for what two overlapping filters both match. There is none if a placeholder meets other text. */
function common(one: string, other: string): string | undefined {
  const [left, right] = [one.split('/'), other.split('/')]
  const levels: string[] = []
  for (let index = 0; index < Math.max(left.length, right.length); index++) {
    if (left[index] === '#') return [...levels, ...right.slice(index)].join('/')
    if (right[index] === '#') return [...levels, ...left.slice(index)].join('/')
    if (left[index] !== right[index] && left[index] !== '+' && right[index] !== '+') return undefined
    levels.push(left[index] === '+' ? right[index] : left[index])
  }
  return levels.join('/')
}

function widest(filters: string[]): string[] {
  const all = new FilterSet(filters)
  // `#` and `+/#` cover each other.
  return [...new Set(filters)].filter((filter) => filter === '#' || !all.covers(filter, (other) => other !== filter))
}

/** Without the rules that `validate-config` would call pointless. */
export function permissionOf(action: Permission['action'], topics: Topics): Permission[] {
  const denied = new FilterSet(topics.deny)
  const isBrokerOnly = (filter: string): boolean =>
    action === 'pub' && filter.startsWith('$SYS') && !overlaps(unbound(filter), BRIDGE_STATES)
  const permit = widest(topics.permit).filter((filter) => !denied.covers(filter) && !isBrokerOnly(filter))
  const permitted = new FilterSet(permit)
  const deny = widest(topics.deny).filter((filter) => permitted.overlapping(filter).length > 0)
  return permit.length === 0 ? [] : [{ action, permit, ...(deny.length > 0 && { deny }) }]
}
