import type { Topic } from '../topics/topic.js'
import type { Permits, Verdict } from './access.js'
import type { PermitRule } from './principals.js'
import { PlaceholderValues, RuleIndex } from './rule-index.js'

type Action = PermitRule['action']

const SYS_DENIED: Verdict = { allowed: false, why: 'only the broker publishes under $SYS' }

export const underSys = (topic: Topic): boolean => topic.reserved && topic.levelIs(0, '$SYS')

/** Allows every topic, except publishing under `$SYS`. */
export class Unrestricted implements Permits {
  private readonly verdict: Verdict

  constructor(why: string) {
    this.verdict = { allowed: true, why }
  }

  mayPublish(topic: Topic): boolean {
    return !underSys(topic)
  }

  mayReceive(): boolean {
    return true
  }

  explainPublish(topic: Topic): Verdict {
    return underSys(topic) ? SYS_DENIED : this.verdict
  }

  judgeFilter(): Verdict & { partly: boolean } {
    return { ...this.verdict, partly: false }
  }
}

/** One user's rules for one action. */
class ActionRules {
  readonly permits: RuleIndex
  readonly denies: RuleIndex
  private readonly hasDenies: boolean

  constructor(
    readonly action: Action,
    all: PermitRule[],
  ) {
    this.permits = new RuleIndex(all.filter((rule) => rule.action === action && rule.effect === 'permit'))
    this.denies = new RuleIndex(all.filter((rule) => rule.action === action && rule.effect === 'deny'))
    this.hasDenies = this.denies.rules.length > 0
  }

  allow(topic: Topic, names: PlaceholderValues): boolean {
    if (this.hasDenies && this.denies.match(topic, names) !== undefined) return false
    return (this.permits.everything && !topic.reserved) || this.permits.match(topic, names) !== undefined
  }
}

/** The rules of a principal, or of `anonymous`, compiled once for all its clients. */
export class RuleSet {
  readonly pub: ActionRules
  readonly sub: ActionRules

  constructor(
    rules: PermitRule[],
    readonly username: string | undefined,
  ) {
    this.pub = new ActionRules('pub', rules)
    this.sub = new ActionRules('sub', rules)
  }

  /** `%u` is the name of `user`. That is not the rules' owner when a plugin grants a client a principal's permits. */
  permitsFor(clientId: string | undefined, user: { username?: string } = this): Permits {
    return new ClientPermits(this, new PlaceholderValues(clientId, user.username))
  }
}

class ClientPermits implements Permits {
  constructor(
    private readonly rules: RuleSet,
    private readonly names: PlaceholderValues,
  ) {}

  mayPublish(topic: Topic): boolean {
    return this.rules.pub.allow(topic, this.names) && !underSys(topic)
  }

  mayReceive(topic: Topic): boolean {
    return this.rules.sub.allow(topic, this.names)
  }

  explainPublish(topic: Topic): Verdict {
    return underSys(topic) ? SYS_DENIED : this.explain(this.rules.pub, topic)
  }

  judgeFilter(filter: string): Verdict & { partly: boolean } {
    const { sub } = this.rules
    const rule = sub.denies.related(filter, 'covers', this.names) ?? sub.permits.related(filter, 'covers', this.names)
    if (!rule) return { ...this.unmatched(sub, filter, 'covers the whole filter'), partly: false }
    const verdict = decidedBy(rule)
    const deny = verdict.allowed ? sub.denies.related(filter, 'overlaps', this.names) : undefined
    return deny
      ? { ...verdict, why: `${verdict.why}, except ${cite(deny)}`, partly: true }
      : { ...verdict, partly: false }
  }

  private explain(rules: ActionRules, topic: Topic): Verdict {
    const rule = rules.denies.match(topic, this.names) ?? rules.permits.match(topic, this.names)
    return rule ? decidedBy(rule) : this.unmatched(rules, topic.toString(), 'matches')
  }

  private unmatched({ action, permits }: ActionRules, subject: string, verb: string): Verdict {
    const owner = this.rules.username ?? 'anonymous'
    const nearest = permits.nearest(subject, this.names)
    if (!nearest) return { allowed: false, why: `${owner} has no ${action} permit` }
    const why = `no ${action} permit of ${owner} ${verb}; the nearest is ${cite(nearest)}${this.hint(nearest, subject)}`
    return { allowed: false, nearest, why }
  }

  private hint(nearest: PermitRule, subject: string): string {
    const bound = this.names.bind(nearest)
    if (bound === undefined) return ', but %c and %u stand only for a name without +, # or /'
    if (bound !== nearest.filter) return `, which for this client is ${bound}`
    return subject.startsWith('$') && /^[+#]/.test(bound) ? ', but a wildcard does not cover $ topics' : ''
  }
}

export function cite({ effect, filter, line }: PermitRule): string {
  return `${effect} ${filter}${line === undefined ? '' : ` (line ${line})`}`
}

function decidedBy(rule: PermitRule): Verdict {
  return { allowed: rule.effect === 'permit', rule, why: cite(rule) }
}
