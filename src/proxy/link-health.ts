import { describeClients } from '../observe/doctor/connections.js'
import type { Findings } from '../observe/doctor/findings.js'
import type { Link } from './link.js'
import type { ConnectionTap } from './watch/connection-tap.js'

/** A side that has taken no bytes for this long is stalled. */
const STALLED_MS = 3000
const ACKNOWLEDGEMENT_MS = 10_000

export interface WatchedLink {
  link: Link
  tap: ConnectionTap
}

/** Something that one side of a link has long been waiting for. */
export interface Stall {
  side: 'client' | 'broker'
  /** On the monotonic clock. */
  since: number
  summary: string
}

export function stallOf({ link, tap }: WatchedLink, now: number): Stall | undefined {
  const { who, inflight, inflightSince, ending } = tap.connection
  const name = who.clientId ?? `the client at ${who.address}`
  const { in: toBroker = now, out: toClient = now } = link.blockedSince
  if (ending !== undefined) return undefined
  if (now - toClient >= STALLED_MS)
    return {
      side: 'client',
      since: toClient,
      summary: `${name} has stopped reading, so the broker is held back for it`,
    }
  if (now - toBroker >= STALLED_MS)
    return {
      side: 'broker',
      since: toBroker,
      summary: `The broker has stopped reading from ${name}, which is held back`,
    }
  if (tap.awaitsConnack && now - tap.connection.openedAt >= STALLED_MS && now - tap.heardAt >= STALLED_MS)
    return { side: 'broker', since: tap.heardAt, summary: `The broker has not answered the CONNECT of ${name}` }
  if (inflight === 0 || now - inflightSince < ACKNOWLEDGEMENT_MS) return undefined
  const summary = `${name} is connected, but does not acknowledge: the broker waits for ${inflight}`
  return { side: 'client', since: inflightSince, summary }
}

/** Adds what no event shows: links that are stuck now. */
export function checkLinks(links: Iterable<WatchedLink>, findings: Findings): void {
  const now = performance.now()
  for (const watched of links) {
    const stall = stallOf(watched, now)
    if (stall === undefined) continue
    const { side, since, summary } = stall
    findings.add(side === 'client' ? 'stalled' : 'broker-unreachable', { firstAt: Date.now() - (now - since) }, () => ({
      summary,
      evidence: [describeClients([watched.tap.connection.who])],
      fix:
        side === 'client'
          ? 'Look in the client for a message handler that blocks or never acknowledges.'
          : 'Check that the broker is running and not overloaded, and the network between it and the proxy.',
    }))
  }
}
