import type { DropReason } from '../../broker/drops.js'
import type { Session } from '../../broker/session.js'
import { parseRequestedFilter } from '../../topics/filter.js'
import { Topic, topicFault } from '../../topics/topic.js'
import { coversManyTopics, type Miss } from '../history/history.js'
import type { Note } from '../history/shelf.js'
import type { Cause, MessageFacts, SubscriptionFacts, Who } from '../trace/lines.js'
import { whoIn, whoLine } from './connections.js'
import { type Case, casesOf, type Examination, listed, shellWord } from './findings.js'

/** Somebody meant these to happen, or another check tells of them. */
const NOT_DROPPING: (DropReason | undefined)[] = [
  'denied',
  'hook',
  'not-permitted',
  'expired',
  'offline',
  'session-ended',
]

export function topicsLine(notes: Note<{ topic?: string }>[]): string | undefined {
  const line = listed(
    'topic',
    notes.map(({ facts }) => facts.topic),
  )
  return line && notes.some(coversManyTopics) ? `${line}, among others` : line
}

/** Messages and filters that were refused or lost. */
export async function checkMessages(exam: Examination): Promise<void> {
  const failures = exam.history.failures.since(exam.since)
  await checkDeniedPublishes(exam, failures)
  await checkDeniedFilters(exam)
  await checkFailures(exam, failures)
  await checkMisses(exam)
}

/** Those of the config in force, which a reload may have changed. */
function permitsNow({ broker }: Examination, { clientId = '', username }: Who): Session['permits'] | undefined {
  const { principals, anonymous } = broker.config
  const kind = username !== undefined && principals.length > 0 ? 'principal' : anonymous ? 'anonymous' : 'open'
  return broker.access.permitsOf({ kind, username }, clientId)
}

/** A denial that no permit explains came from a plugin, and the permits cannot tell whether it still holds. */
const byPermits = (reason = ''): boolean => /^(no (pub|sub) permit|deny )| has no (pub|sub) permit$/.test(reason)

async function checkDeniedPublishes(exam: Examination, failures: Note<MessageFacts>[]): Promise<void> {
  const allowedNow = ({ topic, from, reason }: MessageFacts): boolean =>
    byPermits(reason) && topicFault(topic) === undefined && permitsNow(exam, from)?.mayPublish(Topic.of(topic)) === true
  const subjectOf = (facts: MessageFacts): string | false =>
    facts.code === 'denied' && !allowedNow(facts) && `${facts.from.username} ${facts.reason}`
  for (const found of await casesOf(failures, exam.slices, subjectOf)) {
    const { from, topic, reason } = found.facts
    exam.findings.add('denied-publish', found, () => ({
      summary: `${from.username ?? from.clientId} may not publish to ${topic}: ${reason}`,
      evidence: [publishersIn(found.notes), topicsLine(found.notes)],
      fix: /^\$SYS(\/|$)/.test(topic)
        ? "Correct the client's topic: no permit opens $SYS."
        : "Correct the client's topic, or give it a pub permit and run `hubctl reload`.",
    }))
  }
}

const publishersIn = (notes: Note<MessageFacts>[]): string | undefined => whoLine(notes.map(({ facts }) => facts.from))

async function checkDeniedFilters(exam: Examination): Promise<void> {
  const allowedNow = (facts: SubscriptionFacts): boolean => {
    if (exam.broker.sessions.get(facts.clientId ?? '')?.subscriptions.has(facts.filter)) return true
    const parsed = parseRequestedFilter(facts.filter)
    if (typeof parsed === 'string' || !byPermits(facts.reason)) return false
    return permitsNow(exam, facts)?.judgeFilter(parsed.filter).allowed === true
  }
  const subjectOf = (facts: SubscriptionFacts): string | false =>
    !allowedNow(facts) && `${facts.username} ${facts.reason}`
  for (const found of await casesOf(exam.history.refusedFilters.since(exam.since), exam.slices, subjectOf)) {
    const { username, clientId, filter, reason } = found.facts
    exam.findings.add('denied-subscribe', found, () => ({
      summary: `${username ?? clientId} may not subscribe to ${filter}: ${reason}`,
      evidence: [
        whoIn(found.notes),
        listed(
          'filter',
          found.notes.map(({ facts }) => facts.filter),
        ),
      ],
      fix: 'Narrow the filter until it lies within a sub permit, or change the config and run `hubctl reload`.',
    }))
  }
}

const FIXES: Partial<Record<DropReason, string>> = {
  'too-large': "Raise the client's Maximum Packet Size, or publish less at once.",
  rejected: 'Look in the log of the other end for why it refuses them.',
  'invalid-copy': "Correct the route's target, under subscriptions.",
  'store-failing': 'Free or repair the disk that holds storage.dir.',
  'rate-limit': 'Have the client publish less often, or raise limits.rate.',
  'state-full': 'Drain or delete sessions and retained messages, or give the broker more memory: see limits.state.',
  'retained-full': 'Delete some with `hubctl retained delete`, or raise limits.retained.',
  'cut-off': 'Restore the link to NATS, which `hubctl cluster status` shows.',
}

const fixFor = ({ code, key }: Cause): string =>
  (code && FIXES[code]) ?? `Have the subscriber read faster or subscribe to less, or change ${key}.`

function addLoop(
  { findings }: Examination,
  found: Case<Cause & { topic?: string }>,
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

async function checkFailures(exam: Examination, failures: Note<MessageFacts>[]): Promise<void> {
  const subjectOf = ({ code, from }: MessageFacts): string | false =>
    !NOT_DROPPING.includes(code) && (code === 'hop-limit' ? code : `${code} ${from.clientId}`)
  for (const found of await casesOf(failures, exam.slices, subjectOf)) {
    const { facts, notes } = found
    const evidence = (): (string | undefined)[] => [publishersIn(notes), topicsLine(notes)]
    const summary = `Messages from ${facts.from.clientId} are dropped: ${facts.reason}`
    if (facts.code === 'hop-limit') addLoop(exam, found, `at ${facts.topic}`, evidence)
    else exam.findings.add('dropping', found, () => ({ summary, evidence: evidence(), fix: fixFor(facts) }))
  }
}

async function checkMisses(exam: Examination): Promise<void> {
  const subjectOf = ({ code, clientId }: Miss): string | false => !NOT_DROPPING.includes(code) && `${code} ${clientId}`
  for (const found of await casesOf(exam.history.misses.since(exam.since), exam.slices, subjectOf)) {
    const { facts, notes } = found
    const who = facts.bridge === undefined ? facts.clientId : `bridge ${facts.bridge}`
    const evidence = (): (string | undefined)[] => [whoIn(notes), topicsLine(notes)]
    const way = facts.boundFor === undefined ? '' : ` before they reach node ${facts.boundFor}`
    const word = () => ({
      summary: `Messages for ${who} are dropped${way}: ${facts.reason}`,
      evidence: evidence(),
      fix: way ? 'Look at that node and the way to it: `hubctl cluster status`.' : fixFor(facts),
    })
    if (facts.code === 'hop-limit') addLoop(exam, found, `at ${who}`, evidence)
    else exam.findings.add(facts.code === 'too-large' ? 'oversize-packet' : 'dropping', found, word)
  }
}
