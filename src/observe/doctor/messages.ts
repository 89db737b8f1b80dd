import type { DropCount } from '../source/event-source.js'
import type { Cause, SubscriptionFacts } from '../trace/lines.js'
import type { HistoryEntry } from './bounded-history.js'
import { clientsIn } from './connections.js'
import { denialFix, filterFix } from './denial-fix.js'
import { type CheckContext, type EntryGroup, groupEntries, listed, shellWord } from './findings.js'

/** These drops are intended, or another check reports them. */
const IGNORED_DROPS: Cause['code'][] = [
  'not-delivered',
  'denied',
  'hook',
  'not-permitted',
  'expired',
  'offline',
  'session-ended',
  'purged',
]

export function topicsLine(entries: HistoryEntry<DropCount>[]): string | undefined {
  const line = listed(
    'topic',
    entries.map(({ facts }) => facts.topic),
  )
  return line && entries.some(({ facts }) => facts.manyTopics) ? `${line}, among others` : line
}

/** Finds publishes and subscriptions that were refused, and messages that were dropped. */
export async function checkMessages(context: CheckContext): Promise<void> {
  const failures = context.history.failures.since(context.since)
  await checkDeniedPublishes(context, failures)
  await checkDeniedFilters(context)
  await checkFailures(context, failures)
  await checkMisses(context)
}

/** False for a plugin's denial, for which the permits cannot show whether it still applies. */
const isPermitDenial = (reason = ''): boolean => /^(no (pub|sub) permit|deny )| has no (pub|sub) permit$/.test(reason)

async function checkDeniedPublishes(context: CheckContext, failures: HistoryEntry<DropCount>[]): Promise<void> {
  const allowedNow = (facts: DropCount): boolean =>
    facts.topic !== undefined &&
    isPermitDenial(facts.reason) &&
    context.present.mayPublish?.(facts, facts.topic) === true
  const subjectOf = (facts: DropCount): string | false =>
    facts.code === 'denied' && !allowedNow(facts) && `${facts.username} ${facts.reason}`
  for (const found of await groupEntries(failures, context.slices, subjectOf)) {
    const { username, clientId, topic = 'an excluded topic', reason } = found.facts
    context.findings.add('denied-publish', found, () => ({
      summary: `${username ?? clientId} may not publish to ${topic}: ${reason}`,
      evidence: [clientsIn(found.entries), topicsLine(found.entries)],
      fix: denialFix(reason ?? '', 'pub', "Correct the client's topic"),
    }))
  }
}

async function checkDeniedFilters(context: CheckContext): Promise<void> {
  const { present } = context
  const allowedNow = (facts: SubscriptionFacts): boolean =>
    present.sessionOf(facts.clientId ?? '')?.subscriptions.has(facts.filter) === true ||
    (isPermitDenial(facts.reason) && present.maySubscribe?.(facts, facts.filter) === true)
  const subjectOf = (facts: SubscriptionFacts): string | false =>
    !allowedNow(facts) && `${facts.username} ${facts.reason}`
  for (const found of await groupEntries(
    context.history.refusedFilters.since(context.since),
    context.slices,
    subjectOf,
  )) {
    const { username, clientId, filter, reason } = found.facts
    context.findings.add('denied-subscribe', found, () => ({
      summary: `${username ?? clientId} may not subscribe to ${filter}: ${reason}`,
      evidence: [
        clientsIn(found.entries),
        listed(
          'filter',
          found.entries.map(({ facts }) => facts.filter),
        ),
      ],
      fix: filterFix(reason ?? ''),
    }))
  }
}

const FIXES: Partial<Record<NonNullable<Cause['code']>, string>> = {
  'too-large': "Raise the client's Maximum Packet Size, or publish less at once.",
  rejected: 'Look in the log of the other end for why it refuses them.',
  'invalid-copy': "Correct the route's target, under subscriptions.",
  'store-failing': 'Free or repair the disk that holds storage.dir.',
  'rate-limit': 'Have the client publish less often, or raise limits.rate.',
  'state-full': 'Drain or delete sessions and retained messages, or give the broker more memory: see limits.state.',
  'retained-full': 'Delete some with `hubctl retained delete`, or raise limits.retained.',
  'store-full': 'Drain or delete the largest backlogs, which `hubctl sessions list` shows, or raise storage.max.',
  damaged: 'Run `hubctl store check`, and replace the disk if it fails again.',
  'cut-off': 'Restore the connection to NATS. `hubctl cluster status` shows its state.',
}

const fixFor = ({ code, key }: Cause): string =>
  (code && FIXES[code]) ?? `Have the subscriber read faster or subscribe to less, or change ${key}.`

function addLoop(
  { findings }: CheckContext,
  found: EntryGroup<Cause & { topic?: string }>,
  where: string,
  evidence: () => (string | undefined)[],
): void {
  const { topic = '#', reason } = found.facts
  findings.add('loop', found, () => ({
    summary: `Messages are stopped ${where}: ${reason}`,
    evidence: evidence(),
    fix: `Remove or narrow one of the routes or bridges on the path, which \`hubctl trace ${shellWord(topic)}\` shows.`,
  }))
}

async function checkFailures(context: CheckContext, failures: HistoryEntry<DropCount>[]): Promise<void> {
  const subjectOf = ({ code, clientId }: DropCount): string | false =>
    !IGNORED_DROPS.includes(code) && (code === 'hop-limit' ? code : `${code} ${clientId}`)
  for (const found of await groupEntries(failures, context.slices, subjectOf)) {
    const { facts, entries } = found
    const evidence = (): (string | undefined)[] => [clientsIn(entries), topicsLine(entries)]
    const summary = `Messages from ${facts.clientId} are dropped: ${facts.reason}`
    if (facts.code === 'hop-limit') addLoop(context, found, `at ${facts.topic}`, evidence)
    else context.findings.add('dropping', found, () => ({ summary, evidence: evidence(), fix: fixFor(facts) }))
  }
}

async function checkMisses(context: CheckContext): Promise<void> {
  const subjectOf = ({ code, clientId }: DropCount): string | false =>
    !IGNORED_DROPS.includes(code) && `${code} ${clientId}`
  for (const found of await groupEntries(context.history.misses.since(context.since), context.slices, subjectOf)) {
    const { facts, entries } = found
    const who = facts.bridge === undefined ? facts.clientId : `bridge ${facts.bridge}`
    const evidence = (): (string | undefined)[] => [clientsIn(entries), topicsLine(entries)]
    const inTransit = facts.boundFor === undefined ? '' : ` before they reach node ${facts.boundFor}`
    const describe = () => ({
      summary: `Messages for ${who} are dropped${inTransit}: ${facts.reason}`,
      evidence: evidence(),
      fix: inTransit ? 'Check that node and the connection to it: `hubctl cluster status`.' : fixFor(facts),
    })
    if (facts.code === 'hop-limit') addLoop(context, found, `at ${who}`, evidence)
    else context.findings.add(facts.code === 'too-large' ? 'oversize-packet' : 'dropping', found, describe)
  }
}
