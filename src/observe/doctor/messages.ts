import type { DropReason } from '../../broker/drops.js'
import type { Session } from '../../broker/session.js'
import { parseRequestedFilter } from '../../topics/filter.js'
import { Topic, topicFault } from '../../topics/topic.js'
import { coversManyTopics, type Miss } from '../history/history.js'
import type { Note } from '../history/shelf.js'
import type { Cause, MessageFacts, SubscriptionFacts, Who } from '../trace/lines.js'
import { whoIn, whoLine } from './connections.js'
import { casesOf, type Examination, listed, shellWord } from './findings.js'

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
      fix: "Correct the client's topic, or give it a pub permit and run `hubctl reload`.",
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

function fixFor({ code, key }: Cause, clientId: string): string {
  if (code === 'too-large') return "Raise the client's Maximum Packet Size, or publish less at once."
  if (code === 'rejected') return `Look in the log of ${clientId} for why it refuses them.`
  if (code === 'invalid-copy') return "Correct the route's target, under subscriptions."
  if (code === 'store-failing') return 'Free or repair the disk that holds storage.dir.'
  if (code === 'rate-limit') return `Have the client publish less often, or raise ${key}.`
  if (code === 'retained-full') return `Delete some with \`hubctl retained delete\`, or raise ${key}.`
  return `Have the subscriber read faster or subscribe to less, or change ${key}.`
}

async function checkFailures({ slices, findings }: Examination, failures: Note<MessageFacts>[]): Promise<void> {
  const subjectOf = ({ code, from }: MessageFacts): string | false =>
    !NOT_DROPPING.includes(code) && (code === 'hop-limit' ? code : `${code} ${from.clientId}`)
  for (const found of await casesOf(failures, slices, subjectOf)) {
    const { facts, notes } = found
    const { clientId = '' } = facts.from
    const evidence = (): (string | undefined)[] => [publishersIn(notes), topicsLine(notes)]
    if (facts.code === 'hop-limit') {
      findings.add('loop', found, () => ({
        summary: `Messages are stopped at ${facts.topic}: ${facts.reason}`,
        evidence: evidence(),
        fix: `Remove or narrow one of the routes or bridges on the path, which \`hubctl trace ${shellWord(facts.topic)}\` shows.`,
      }))
    } else {
      findings.add('dropping', found, () => ({
        summary: `Messages from ${clientId} are dropped: ${facts.reason}`,
        evidence: evidence(),
        fix: fixFor(facts, clientId),
      }))
    }
  }
}

async function checkMisses({ history, since, slices, findings }: Examination): Promise<void> {
  const subjectOf = ({ code, clientId }: Miss): string | false => !NOT_DROPPING.includes(code) && `${code} ${clientId}`
  for (const found of await casesOf(history.misses.since(since), slices, subjectOf)) {
    const { facts, notes } = found
    findings.add(facts.code === 'too-large' ? 'oversize-packet' : 'dropping', found, () => ({
      summary: `Messages for ${facts.clientId} are dropped: ${facts.reason}`,
      evidence: [whoIn(notes), topicsLine(notes)],
      fix: fixFor(facts, facts.clientId),
    }))
  }
}
