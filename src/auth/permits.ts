import { covers } from '../topics/filter.js'
import type { Topic } from '../topics/topic.js'
import type { Permits, Verdict } from './access.js'
import type { AccessOptions, PermitRule } from './principals.js'
import { PlaceholderValues, RuleIndex } from './rule-index.js'

type Action = PermitRule['action']

const SYS_DENIED: Verdict = { allowed: false, why: 'only the broker publishes under $SYS' }

export const underSys = (topic: Topic): boolean => topic.reserved && topic.levelIs(0, '$SYS')

/** Where a Mosquitto bridge says whether it is connected. These are the only topics under `$SYS` that clients publish to. */
export const BRIDGE_STATES = '$SYS/broker/connection/+/state'

export const bridgeStateOf = (clientId: string): string => `$SYS/broker/connection/${clientId}/state`

const isBridgeState = (topic: Topic): boolean => covers(BRIDGE_STATES, topic.toString())
const isBrokerOnly = (topic: Topic): boolean => underSys(topic) && !isBridgeState(topic)

export const isOwnBridgeState = (topic: Topic, clientId: string): boolean =>
  underSys(topic) && topic.toString() === bridgeStateOf(clientId)

/** Allows every topic, except publishing the broker's own. */
export class Unrestricted implements Permits {
  private readonly verdict: Verdict
  private readonly filterVerdict: Verdict & { partly: boolean }

  constructor(why: string) {
    this.verdict = { allowed: true, why }
    this.filterVerdict = { allowed: true, why, partly: false }
  }

  mayPublish(topic: Topic): boolean {
    return !isBrokerOnly(topic)
  }

  mayReceive(): boolean {
    return true
  }

  explainPublish(topic: Topic): Verdict {
    return isBrokerOnly(topic) ? SYS_DENIED : this.verdict
  }

  judgeFilter(): Verdict & { partly: boolean } {
    return this.filterVerdict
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
    this.permits = RuleIndex.of(all.filter((rule) => rule.action === action && rule.effect === 'permit'))
    this.denies = RuleIndex.of(all.filter((rule) => rule.action === action && rule.effect === 'deny'))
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
  /** Whether every filter is accepted, and its messages are checked instead. */
  readonly acceptsWider: boolean
  /** Whoever may publish at all may be a bridge, which reports its state. */
  readonly permitsOwnState: boolean

  constructor(
    rules: PermitRule[],
    readonly owner: string,
    options: AccessOptions | undefined,
  ) {
    this.acceptsWider = options?.widerFilter === 'accept'
    this.pub = new ActionRules('pub', rules)
    this.permitsOwnState = options?.bridgeState !== 'by-permit' && this.pub.permits.rules.length > 0
    this.sub = new ActionRules('sub', rules)
  }

  /** `%u` is the name of `user`. That is not the rules' owner when a plugin grants a client a principal's permits. */
  permitsFor(clientId: string | undefined, user: { username?: string }): Permits {
    return new ClientPermits(this, new PlaceholderValues(clientId, user.username))
  }
}

class ClientPermits implements Permits {
  constructor(
    private readonly rules: RuleSet,
    private readonly names: PlaceholderValues,
  ) {}

  mayPublish(topic: Topic): boolean {
    if (!underSys(topic)) return this.rules.pub.allow(topic, this.names)
    return isBridgeState(topic) && (this.rules.pub.allow(topic, this.names) || this.isOwnState(topic))
  }

  private isOwnState(topic: Topic): boolean {
    const { clientId } = this.names
    if (!this.rules.permitsOwnState || clientId === undefined || !isOwnBridgeState(topic, clientId)) return false
    return this.rules.pub.denies.match(topic, this.names) === undefined
  }

  mayReceive(topic: Topic): boolean {
    return this.rules.sub.allow(topic, this.names)
  }

  explainPublish(topic: Topic): Verdict {
    if (this.isOwnState(topic)) return { allowed: true, why: 'a bridge may report its own state' }
    return isBrokerOnly(topic) ? SYS_DENIED : this.explain(this.rules.pub, topic)
  }

  judgeFilter(filter: string): Verdict & { partly: boolean } {
    const verdict = this.judgeWhole(filter)
    if (verdict.allowed || !this.rules.acceptsWider) return verdict
    return { ...verdict, allowed: true, partly: true, why: `it gets only what is permitted: ${verdict.why}` }
  }

  private judgeWhole(filter: string): Verdict & { partly: boolean } {
    const { sub } = this.rules
    const rule = sub.denies.related(filter, 'covers', this.names) ?? sub.permits.related(filter, 'covers', this.names)
    if (!rule) return { partly: false, ...this.unmatched(sub, filter, 'covers the whole filter') }
    const verdict = decidedBy(rule)
    const deny = verdict.allowed ? sub.denies.related(filter, 'overlaps', this.names) : undefined
    return deny
      ? { partly: true, ...verdict, why: `${verdict.why}, except ${cite(deny)}` }
      : { partly: false, ...verdict }
  }

  private explain(rules: ActionRules, topic: Topic): Verdict {
    const rule = rules.denies.match(topic, this.names) ?? rules.permits.match(topic, this.names)
    return rule ? decidedBy(rule) : this.unmatched(rules, topic.toString(), 'matches')
  }

  private unmatched({ action, permits }: ActionRules, subject: string, verb: string): Verdict {
    const { owner } = this.rules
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
