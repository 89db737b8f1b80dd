import { hostOf } from '../trace/facts.js'
import {
  type ClientRef,
  type Disconnected,
  describeLastSent,
  describeOthersAffected,
  type Refused,
} from '../trace/lines.js'

import type { HistoryEntry } from './bounded-history.js'

import { denialFix } from './denial-fix.js'

import {
  type CheckContext,
  type EntryGroup,
  type FindingCode,
  groupEntries,
  LOOK_BACK_MS,
  listed,
  shellWord,
} from './findings.js'

/** A single takeover is normal: a client reconnected before its old connection was found dead. */
const MIN_TAKEOVERS = 2
const MINUTE_MS = 60_000
const TAKEOVERS_STALE_MS = 2 * MINUTE_MS
/** Small clients often have a 256-byte buffer, and disconnect when a message is larger. */
const SMALL_BUFFER = 256
const MIN_HANG_UPS = 2

type ConnectionEnd = Disconnected | Refused

const LIMIT_FIX = 'Raise the limit that the cause names, or find what is using it up with `hubctl status`.'
const FAULTS: Partial<Record<ConnectionEnd['code'], [code: FindingCode, what: string, fix: string]>> = {
  'wrong-transport': [
    'wrong-transport',
    'uses the wrong transport',
    'Match the client to a listener: `hubctl listeners list`.',
  ],
  'proxy-header': [
    'proxy-header',
    'is turned away',
    "List the proxy in the listener's proxies, restart the broker, and have the proxy send the PROXY header. The clients behind it are not at fault.",
  ],
  banned: [
    'banned',
    'is shut out',
    'If that is no longer meant, lift the ban: `hubctl bans list` and `hubctl bans remove`.',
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
  'connection-limit': ['limit-reached', 'is refused', LIMIT_FIX],
  'session-limit': ['limit-reached', 'is refused', LIMIT_FIX],
  'unreleased-limit': ['limit-reached', 'is disconnected', LIMIT_FIX],
  'state-limit': ['limit-reached', 'is refused', LIMIT_FIX],
  'memory-limit': ['limit-reached', 'is disconnected', LIMIT_FIX],
  'store-failing': ['limit-reached', 'is refused', 'Free or repair the disk that holds storage.dir.'],
}

const WILL_FIX = "Change the topic of the client's will"
const LOGIN_FIXES: Partial<Record<ConnectionEnd['code'], string>> = {
  'bad-credentials':
    'Correct the user name and password in the client, under principals (`hubctl hash-password`), or with `hubctl users`.',
  'not-authorized': 'Give the client a login that the config allows from there: see principals and anonymous.',
  'will-denied': WILL_FIX,
  'client-id-owned': 'Give the client an id of its own, or remove the old session with `hubctl sessions delete`.',
  'invalid-client-id': 'Give the client an id.',
  'unsupported-version': 'Set the client to MQTT 3.1.1 or 5.0.',
  'unsupported-authentication': 'Have the client log in with a user name and password, or a certificate.',
  unavailable: 'The login could not be checked. Repair what the reason names.',
  busy: 'Spread the logins out, or stop the client that keeps guessing.',
}

export function describeClients(clients: ClientRef[]): string | undefined {
  const ids = clients.map(({ clientId }) => clientId)
  const users = clients.map(({ username }) => username)
  const hosts = clients.map(({ address }) => hostOf(address))
  const parts = [listed('client', ids), listed('user', users), listed('address', hosts, 'addresses')]
  return parts.filter(Boolean).join('; ') || undefined
}

export const clientsIn = (entries: HistoryEntry<ClientRef>[]): string | undefined =>
  describeClients(entries.map(({ facts }) => facts))

/** Finds why clients cannot connect, or do not stay connected. */
export async function checkConnections(context: CheckContext): Promise<void> {
  const { history, since } = context
  const [refusals, cuts] = [history.refusals.since(since), history.cuts.since(since)]
  await checkFaults(context, [...refusals, ...cuts])
  await checkLogins(context, refusals)
  await checkTakeovers(context)
  await checkTimeouts(context, cuts)
  await checkHangUps(context)
}

/** Whether the same client has logged in since. */
function hasLoggedInSince(
  { history, present }: CheckContext,
  { facts, client, lastAt }: HistoryEntry<ConnectionEnd>,
): boolean {
  if (facts.type !== 'refused' || facts.clientId === undefined) return false
  const live = present.connectionOf(facts.clientId)
  if (live !== undefined && live.openedAt >= lastAt && hostOf(live.address) === hostOf(facts.address)) return true
  return history.connects.of(client).some((entry) => entry.lastAt > lastAt && entry.key === hostOf(facts.address))
}

async function checkFaults(context: CheckContext, entries: HistoryEntry<ConnectionEnd>[]): Promise<void> {
  const { packetSize = 0 } = context.present
  const fitsNow = ({ code, reason }: ConnectionEnd): boolean =>
    code === 'oversize-packet' && Number(/of (\d+) bytes.*message\.length\.max/.exec(reason)?.[1]) <= packetSize
  const subjectOf = (facts: ConnectionEnd, entry: HistoryEntry<ConnectionEnd>): string | false =>
    facts.code in FAULTS &&
    !fitsNow(facts) &&
    !hasLoggedInSince(context, entry) &&
    `${hostOf(facts.address)} ${facts.reason.replace(/\d+/g, '')}`
  for (const found of await groupEntries(entries, context.slices, subjectOf)) {
    const { facts } = found
    const [code, what, fix] = FAULTS[facts.code] ?? ['limit-reached', '', '']
    context.findings.add(code, found, () => ({
      summary: `${facts.clientId ?? (facts.address ? `A ${code === 'proxy-header' ? 'proxy' : 'client'} at ${hostOf(facts.address)}` : 'The broker')} ${what}: ${facts.reason}`,
      evidence: [clientsIn(found.entries), facts.type === 'refused' && `listener: ${facts.listener}`],
      fix,
    }))
  }
}

function loginFix(code: Refused['code'], reason: string): string {
  if (code === 'will-denied') return denialFix(reason, 'pub', WILL_FIX)
  if (code === 'bad-credentials' && reason.startsWith('its token '))
    return 'Give the client a new token that fits the jwt settings, and check the clocks of this machine and the issuer.'
  return LOGIN_FIXES[code] ?? ''
}

async function checkLogins(context: CheckContext, refusals: HistoryEntry<Refused>[]): Promise<void> {
  const subjectOf = (facts: Refused, entry: HistoryEntry<Refused>): string | false =>
    facts.code in LOGIN_FIXES && !hasLoggedInSince(context, entry) && `${hostOf(facts.address)} ${facts.reason}`
  for (const found of await groupEntries(refusals, context.slices, subjectOf)) {
    const { clientId = 'A client', username, address, code, reason, listener } = found.facts
    context.findings.add('login-refused', found, () => ({
      summary: `${clientId} at ${hostOf(address)} cannot log in${username ? ` as ${username}` : ''}: ${reason}`,
      evidence: [clientsIn(found.entries), `listener: ${listener}`],
      fix: loginFix(code, reason),
    }))
  }
}

async function checkTakeovers({ present, history, since, slices, findings }: CheckContext): Promise<void> {
  // Whoever asks about last night wants to hear of it, although it is over.
  const staleMs = present.now - since > LOOK_BACK_MS ? Number.POSITIVE_INFINITY : TAKEOVERS_STALE_MS
  const inWorstRun = ({ clientId }: Disconnected, entry: HistoryEntry<Disconnected>): string | false | undefined => {
    const own = history.takeovers.of(entry.client).filter(({ lastAt }) => present.now - lastAt <= staleMs)
    const worst = own.reduce((one, other) => (other.count >= one.count ? other : one), own[0])
    return worst && entry.lastAt >= worst.firstAt - MINUTE_MS && entry.firstAt <= worst.lastAt + MINUTE_MS && clientId
  }
  for (const found of await groupEntries(history.takeovers.since(since), slices, inWorstRun)) {
    const { facts, count, firstAt, lastAt, entries } = found
    const minutes = Math.max(1, (lastAt - firstAt) / MINUTE_MS)
    if (count < MIN_TAKEOVERS || count / minutes < 1) continue
    findings.add('duplicate-client-id', found, () => ({
      summary: `Two clients share the id ${facts.clientId}, and keep disconnecting each other`,
      evidence: [
        `${Math.round(count / minutes)} takeovers a minute`,
        `last time: ${facts.address} was closed, as ${facts.reason}`,
        clientsIn(entries),
      ],
      fix: 'Give each client an id of its own, or stop the second copy of the program.',
    }))
  }
}

async function checkTimeouts({ slices, findings }: CheckContext, cuts: HistoryEntry<Disconnected>[]): Promise<void> {
  for (const found of await groupEntries(
    cuts,
    slices,
    (facts) => facts.code === 'keepalive-timeout' && facts.clientId,
  )) {
    const { facts, entries } = found
    findings.add('keepalive-timeout', found, () => {
      const others = describeOthersAffected(facts)
      return {
        summary: `${facts.clientId} timed out: ${facts.reason}`,
        evidence: [
          clientsIn(entries),
          facts.lagMs !== undefined && `the broker's worst event-loop lag in the minute before: ${facts.lagMs} ms`,
          others ? `disconnected at the same moment: ${others}` : 'no other client disconnected at that moment',
          facts.lastSent && `last sent to it: ${describeLastSent(facts.lastSent)}`,
        ],
        fix: others
          ? 'Several clients disconnected together, so check the network that they share.'
          : 'Look for a blocked loop, sleep or a weak link in the client, or give it a longer keepalive.',
      }
    })
  }
}

/** Finds clients that drop their connection each time they are sent a certain large message. */
async function checkHangUps({ present, history, since, slices, findings }: CheckContext): Promise<void> {
  const subjectOf = ({ code, lastSent, clientId }: Disconnected): string | false | undefined =>
    code === 'connection-lost' &&
    lastSent?.justBefore &&
    lastSent.size > SMALL_BUFFER &&
    `${clientId} ${lastSent.topic}`
  const isStableNow = ({ facts }: EntryGroup<Disconnected>): boolean =>
    present.now - (present.connectionOf(facts.clientId ?? '')?.openedAt ?? Infinity) > 60_000
  for (const found of await groupEntries(history.hangUps.since(since), slices, subjectOf)) {
    const { clientId, lastSent } = found.facts
    if (found.count < MIN_HANG_UPS || lastSent === undefined || isStableNow(found)) continue
    findings.add('oversize-packet', found, () => ({
      summary: `${clientId} drops its connection right after it is sent ${describeLastSent(lastSent)}`,
      evidence: [clientsIn(found.entries)],
      fix: `Give the client a larger buffer, or keep that message from it: \`hubctl route-test ${shellWord(lastSent.topic ?? 'TOPIC')}\`.`,
    }))
  }
}
