import type { Permits, Verdict } from '../auth/access.js'
import { underSys } from '../auth/permits.js'
import type { Session } from '../broker/index.js'
import type { Message } from '../broker/model/message.js'
import type { SubscribeRequest } from '../broker/ports/hooks.js'
import { lowerQos } from '../mqtt/packet.js'
import { parseRequestedFilter } from '../topics/filter.js'
import { type Chains, type Deadline, type Hook, type HookOutcome, refusalText } from './hook.js'
import type { AccessRequest, QoS } from './types.js'
import { whoIs } from './views.js'

type Requester = Pick<Session, 'clientId' | 'identity' | 'permits'>

/** A hook's answer, if it differs from the answer so far. If `final` is set, later hooks are not called. */
interface Ruling extends Verdict {
  by: string
  final: boolean
}

function rulingOf(hook: Hook, outcome: HookOutcome, allowed: boolean): Ruling | undefined {
  if (outcome === undefined) return undefined
  const by = hook.owner.name
  if (!('value' in outcome)) return { by, final: true, allowed: false, why: `plugin ${by}: ${refusalText(outcome)}` }
  const { value } = outcome
  if (typeof value !== 'boolean') return rulingOf(hook, hook.fail('its value must be true or false'), allowed)
  if (value === allowed) return undefined
  return { by, final: false, allowed: value, why: `plugin ${by} ${value ? 'allows' : 'denies'} it` }
}

/**
 * Runs the `client.authorize` hooks for a publish. Returns undefined to let the permits decide, as they always do for
 * `$SYS`.
 */
export function authorizePublish(
  hooks: Hook<'client.authorize'>[],
  requester: Requester,
  message: Message,
): Verdict | undefined {
  const { clientId, identity, permits } = requester
  const { topic, qos, retain } = message
  if (identity.kind === 'trusted' || underSys(topic)) return undefined
  const permitted = permits.mayPublish(topic)
  const name = topic.toString()
  let ruling: Ruling | undefined
  for (const hook of hooks) {
    const allowed = ruling?.allowed ?? permitted
    const outcome = hook.callSync({
      clientId,
      username: identity.username,
      action: 'pub',
      topic: name,
      qos,
      retain,
      allowed,
    })
    ruling = rulingOf(hook, outcome, allowed) ?? ruling
    if (ruling?.final) break
  }
  return ruling && { allowed: ruling.allowed, why: ruling.why }
}

/** Runs the `client.authorize` hooks for each filter and, if the filter is allowed, the `client.subscribe` hooks. */
export async function reviewSubscribe(
  chains: Chains,
  deadline: Deadline,
  session: Session,
  requests: SubscribeRequest[],
): Promise<void> {
  if (session.identity.kind === 'trusted') return
  for (const request of requests) {
    const parsed = parseRequestedFilter(request.requested)
    if (typeof parsed === 'string') continue
    const asked: Omit<AccessRequest, 'allowed'> = {
      ...whoIs(session),
      action: 'sub',
      topic: parsed.filter,
      qos: request.qos,
      retain: false,
    }
    let ruling: Ruling | undefined
    for (const hook of chains['client.authorize']) {
      const { allowed } = ruling ?? request.verdict
      ruling = rulingOf(hook, await hook.callAsync(deadline, { ...asked, allowed }), allowed) ?? ruling
      if (ruling?.final) break
    }
    for (const hook of chains['client.subscribe']) {
      if (!(ruling ?? request.verdict).allowed) break
      const outcome = await hook.callAsync(deadline, { ...whoIs(session), filter: request.requested, qos: request.qos })
      ruling = rewriteRequest(hook, outcome, request) ?? ruling
    }
    applyRuling(request, ruling, session.permits)
  }
}

function rewriteRequest(hook: Hook, outcome: HookOutcome, request: SubscribeRequest): Ruling | undefined {
  const change = readChange(hook, outcome, request.requested)
  if (change === undefined || !('filter' in change)) return rulingOf(hook, change, true)
  // A client is never granted more than it asked for. [MQTT-3.8.4-7]
  request.qos = lowerQos(request.qos, change.qos)
  if (change.filter === request.requested) return undefined
  request.requested = change.filter
  const by = hook.owner.name
  return { by, final: false, allowed: true, why: `plugin ${by} chose this filter` }
}

/**
 * Applies the ruling. If the permits also allow the filter, the subscription stays subject to them, so their denies
 * apply.
 */
function applyRuling(request: SubscribeRequest, ruling: Ruling | undefined, permits: Permits): void {
  if (ruling === undefined) return
  const parsed = parseRequestedFilter(request.requested)
  request.verdict = { allowed: ruling.allowed, why: ruling.why }
  if (!ruling.allowed || typeof parsed === 'string' || permits.judgeFilter(parsed.filter).allowed) return
  request.trusted = true
  request.grantedBy = ruling.by
}

/**
 * Returns the filters to remove, with undefined for one that stays. A failing hook is skipped, so a client can always
 * unsubscribe.
 */
export async function reviewUnsubscribe(
  hooks: Hook<'client.unsubscribe'>[],
  deadline: Deadline,
  session: Session,
  filters: string[],
): Promise<(string | undefined)[]> {
  const reviewed: (string | undefined)[] = [...filters]
  if (session.identity.kind === 'trusted') return reviewed
  for (const hook of hooks) {
    for (const [index, filter] of reviewed.entries()) {
      if (filter === undefined) continue
      const change = readChange(hook, await hook.callAsync(deadline, { ...whoIs(session), filter }), filter)
      if (change !== undefined && !('failed' in change))
        reviewed[index] = 'filter' in change ? change.filter : undefined
    }
  }
  return reviewed
}

function readChange(
  hook: Hook,
  outcome: HookOutcome,
  current: string,
): { filter: string; qos: QoS } | Exclude<HookOutcome, { value: unknown }> {
  if (outcome === undefined || !('value' in outcome)) return outcome
  const { value } = outcome
  if (typeof value !== 'object' || value === null) return hook.fail('its value must be an object, such as { filter }')
  const { filter = current, qos = 2 } = value as { filter?: unknown; qos?: unknown }
  if (qos !== 0 && qos !== 1 && qos !== 2) return hook.fail('its QoS must be 0, 1 or 2')
  if (typeof filter !== 'string') return hook.fail('its filter must be a string')
  const parsed = parseRequestedFilter(filter)
  return typeof parsed === 'string' ? hook.fail(`its filter ${parsed}`) : { filter, qos }
}
