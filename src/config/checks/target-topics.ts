import type { BridgeRule } from '../config.js'
import { CAPTURE, wildcardLevels } from '../route-target.js'

/** Stands for any number of levels, none included. */
const ANY_LEVELS = '#'

/** The set of topics that a route or a bridge's rule can publish to. Within a level, `+` stands for any text. */
export class TargetTopics {
  private readonly levels: string[]
  /** A filter that matches all of these topics, and perhaps more. */
  readonly filter: string

  /** In `pattern`, `+` and `#` stand for what such a wildcard matched, also inside a level. */
  private constructor(readonly pattern: string) {
    // A `#` inside a level gives that level any ending, and any levels after it.
    this.levels = pattern
      .replace(/[^/]*#[^/]*/g, (level) => (level === '#' ? level : level.replace(/#.*/, '+/#')))
      .split('/')
    const end = this.levels.indexOf(ANY_LEVELS)
    const widened = this.levels.slice(0, end < 0 ? undefined : end + 1)
    this.filter = widened.map((level) => (level.includes('+') ? '+' : level)).join('/')
  }

  static ofRoute({ source, target }: { source: string; target: string }): TargetTopics {
    const levels = source.split('/')
    const wildcards = wildcardLevels(source)
    return new TargetTopics(target.replace(CAPTURE, (written, number) => levels[wildcards[number - 1]] ?? written))
  }

  static ofBridge({ prefix, topic, target }: BridgeRule): TargetTopics {
    return target === undefined ? new TargetTopics(prefix + topic) : TargetTopics.ofRoute({ source: topic, target })
  }

  /** Whether the filter matches any of these topics. */
  overlapsFilter(filter: string): boolean {
    const wanted = filter.split('/')
    // A copy never gains a leading $, and a wildcard never matches one.
    if (filter.startsWith('$') !== this.pattern.startsWith('$')) return false
    // The possible numbers of filter levels that the pattern has consumed so far.
    let used = new Set([0])
    for (const level of this.levels) {
      if ([...used].some((count) => wanted[count] === '#')) return true
      const next = new Set<number>()
      if (level === ANY_LEVELS) for (let count = Math.min(...used); count <= wanted.length; count++) next.add(count)
      else for (const count of used) if (count < wanted.length && levelFits(level, wanted[count])) next.add(count + 1)
      used = next
    }
    return used.has(wanted.length) || [...used].some((count) => wanted[count] === '#')
  }
}

function levelFits(pattern: string, level: string): boolean {
  if (level === '+' || !pattern.includes('+')) return level === '+' || level === pattern
  const parts = pattern.split('+')
  const last = parts.pop() as string
  let at = 0
  for (const [index, part] of parts.entries()) {
    const found = level.indexOf(part, at)
    if (found < 0 || (index === 0 && found > 0)) return false
    at = found + part.length
  }
  return level.length - last.length >= at && level.endsWith(last)
}
