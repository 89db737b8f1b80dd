import { hostOf } from '../history/facts.js'
import type { Note } from '../history/shelf.js'
import { type Disconnected, describeCompany, describeLastSent, type Refused, type Who } from '../trace/lines.js'
import { type Case, casesOf, type Examination, type FindingCode, listed, shellWord } from './findings.js'

/** One takeover is a client that came back before its old link was seen to be dead. */
const TAKEOVERS = 2
const TAKEOVERS_OVER_MS = 2 * 60_000
/** Small clients often have a buffer of 256 bytes, and hang up on a message that is larger. */
const SMALL_BUFFER = 256
const HANG_UPS = 2

type Ended = Disconnected | Refused

const LIMIT_FIX = 'Raise the limit that the cause names, or find what uses it up with `hubctl status`.'
const FAULTS: Partial<Record<Ended['code'], [code: FindingCode, what: string, fix: string]>> = {
  'wrong-transport': [
    'wrong-transport',
    'uses the wrong transport',
    'Match the client to a listener: `hubctl listeners list`.',
  ],
  handshake: ['wrong-transport', 'fails its handshake', "Check the client's TLS version and WebSocket settings."],
  'connect-timeout': [
    'wrong-transport',
    'connects but sends no CONNECT',
    'Check that it speaks MQTT, and on this port.',
  ],
  certificate: [
    'certificate',
    'has a certificate problem',
    'Check the CA, host name and dates on both sides (certificate).',
  ],
  'malformed-packet': [
    'malformed-packet',
    'sends a malformed packet',
    'Fix or update the client. `hubctl trace --packets` shows what leads up to it.',
  ],
  'oversize-packet': [
    'oversize-packet',
    'sends a packet over the limit',
    'Raise message.length.max, or have the client send less at once.',
  ],
  accept: ['limit-reached', 'cannot accept connections', 'Raise the limit on open files (ulimit -n, or LimitNOFILE).'],
  'connection-limit': ['limit-reached', 'is turned away', LIMIT_FIX],
  'session-limit': ['limit-reached', 'is turned away', LIMIT_FIX],
  'unreleased-limit': ['limit-reached', 'is cut off', LIMIT_FIX],
  'state-limit': ['limit-reached', 'is turned away', LIMIT_FIX],
  'memory-limit': ['limit-reached', 'is cut off', LIMIT_FIX],
  'store-failing': ['limit-reached', 'is turned away', 'Free or repair the disk that holds storage.dir.'],
}

const LOGIN_FIXES: Partial<Record<Ended['code'], string>> = {
  'bad-credentials': 'Correct the user name and password in the client, or under principals (`hubctl hash-password`).',
  'not-authorized': 'Give the client a login that the config allows from there: see principals and anonymous.',
  'will-denied': "Give the user a pub permit for its will's topic, or change the will.",
  'client-id-owned': 'Give the client an id of its own, or remove the old session with `hubctl sessions delete`.',
  'invalid-client-id': 'Give the client an id.',
  'unsupported-version': 'Set the client to MQTT 3.1.1 or 5.0.',
  'unsupported-authentication': 'Have the client log in with a user name and password, or a certificate.',
  unavailable: 'Look at what the cause names: the login could not be checked.',
  busy: 'Spread the logins out, or stop the client that keeps guessing.',
}

export function whoLine(clients: Who[]): string | undefined {
  const ids = clients.map(({ clientId }) => clientId)
  const users = clients.map(({ username }) => username)
  const hosts = clients.map(({ address }) => hostOf(address))
  const parts = [listed('client', ids), listed('user', users), listed('address', hosts, 'addresses')]
  return parts.filter(Boolean).join('; ') || undefined
}

export const whoIn = (notes: Note<Who>[]): string | undefined => whoLine(notes.map(({ facts }) => facts))

/** Why clients cannot get in, or do not stay. */
export async function checkConnections(exam: Examination): Promise<void> {
  const { history, since } = exam
  const [refusals, cuts] = [history.refusals.since(since), history.cuts.since(since)]
  await checkFaults(exam, [...refusals, ...cuts])
  await checkLogins(exam, refusals)
  await checkTakeovers(exam, cuts)
  await checkTimeouts(exam, cuts)
  await checkHangUps(exam)
}

/** Whether the same client has logged in since. */
function gotIn({ history, broker }: Examination, { facts, client, lastAt }: Note<Ended>): boolean {
  if (facts.type !== 'refused' || facts.clientId === undefined) return false
  const live = broker.sessions.get(facts.clientId)?.connection
  if (live !== undefined && live.openedAt >= lastAt && hostOf(live.origin.address) === hostOf(facts.address))
    return true
  return history.connects.of(client).some((note) => note.lastAt > lastAt && note.key === hostOf(facts.address))
}

async function checkFaults(exam: Examination, notes: Note<Ended>[]): Promise<void> {
  const { packetSize } = exam.broker.config.limits
  const fitsNow = ({ code, reason }: Ended): boolean =>
    code === 'oversize-packet' && Number(/of (\d+) bytes.*message\.length\.max/.exec(reason)?.[1]) <= packetSize
  const subjectOf = (facts: Ended, note: Note<Ended>): string | false =>
    facts.code in FAULTS &&
    !fitsNow(facts) &&
    !gotIn(exam, note) &&
    `${hostOf(facts.address)} ${facts.reason.replace(/\d+/g, '')}`
  for (const found of await casesOf(notes, exam.slices, subjectOf)) {
    const { facts } = found
    const [code, what, fix] = FAULTS[facts.code] ?? ['limit-reached', '', '']
    exam.findings.add(code, found, () => ({
      summary: `${facts.clientId ?? (facts.address ? `A client at ${hostOf(facts.address)}` : 'The broker')} ${what}: ${facts.reason}`,
      evidence: [whoIn(found.notes), facts.type === 'refused' && `listener: ${facts.listener}`],
      fix,
    }))
  }
}

async function checkLogins(exam: Examination, refusals: Note<Refused>[]): Promise<void> {
  const subjectOf = (facts: Refused, note: Note<Refused>): string | false =>
    facts.code in LOGIN_FIXES && !gotIn(exam, note) && `${hostOf(facts.address)} ${facts.reason}`
  for (const found of await casesOf(refusals, exam.slices, subjectOf)) {
    const { clientId = 'A client', username, address, code, reason, listener } = found.facts
    exam.findings.add('login-refused', found, () => ({
      summary: `${clientId} at ${hostOf(address)} cannot log in${username ? ` as ${username}` : ''}: ${reason}`,
      evidence: [whoIn(found.notes), `listener: ${listener}`],
      fix: LOGIN_FIXES[code] ?? '',
    }))
  }
}

async function checkTakeovers({ broker, slices, findings }: Examination, cuts: Note<Disconnected>[]): Promise<void> {
  for (const found of await casesOf(cuts, slices, (facts) => facts.code === 'taken-over' && facts.clientId)) {
    const { facts, count, firstAt, lastAt, notes } = found
    const minutes = Math.max(1, (lastAt - firstAt) / 60_000)
    if (count < TAKEOVERS || count / minutes < 1 || broker.turn.wall - lastAt > TAKEOVERS_OVER_MS) continue
    findings.add('duplicate-client-id', found, () => ({
      summary: `Two clients share the id ${facts.clientId}, and keep pushing each other off`,
      evidence: [
        `${Math.round(count / minutes)} takeovers a minute`,
        `last time: ${facts.address} was closed, as ${facts.reason}`,
        whoIn(notes),
      ],
      fix: 'Give each client an id of its own, or stop the second copy of the program.',
    }))
  }
}

async function checkTimeouts({ slices, findings }: Examination, cuts: Note<Disconnected>[]): Promise<void> {
  for (const found of await casesOf(cuts, slices, (facts) => facts.code === 'keepalive-timeout' && facts.clientId)) {
    const { facts, notes } = found
    findings.add('keepalive-timeout', found, () => {
      const company = describeCompany(facts)
      return {
        summary: `${facts.clientId} timed out: ${facts.reason}`,
        evidence: [
          whoIn(notes),
          `the broker's worst event-loop lag in the minute before: ${facts.lagMs} ms`,
          company ? `fell at the same moment: ${company}` : 'nobody else fell at that moment',
          facts.lastSent && `last sent to it: ${describeLastSent(facts.lastSent)}`,
        ],
        fix: company
          ? 'Several fell together, so look at the network that they share.'
          : 'Look for a blocked loop, sleep or a weak link in the client, or give it a longer keepalive.',
      }
    })
  }
}

/** A client that drops its link each time it is sent one large message. */
async function checkHangUps({ broker, history, since, slices, findings }: Examination): Promise<void> {
  const subjectOf = ({ code, lastSent, clientId }: Disconnected): string | false | undefined =>
    code === 'connection-lost' &&
    lastSent?.justBefore &&
    lastSent.size > SMALL_BUFFER &&
    `${clientId} ${lastSent.topic}`
  const hasStayed = ({ facts }: Case<Disconnected>): boolean =>
    broker.turn.wall - (broker.sessions.get(facts.clientId ?? '')?.connection?.openedAt ?? Infinity) > 60_000
  for (const found of await casesOf(history.departures.since(since), slices, subjectOf)) {
    const { clientId, lastSent } = found.facts
    if (found.count < HANG_UPS || lastSent === undefined || hasStayed(found)) continue
    findings.add('oversize-packet', found, () => ({
      summary: `${clientId} drops its link right after it is sent ${describeLastSent(lastSent)}`,
      evidence: [whoIn(found.notes)],
      fix: `Give the client a larger buffer, or keep that message from it: \`hubctl route-test ${shellWord(lastSent.topic ?? 'TOPIC')}\`.`,
    }))
  }
}
