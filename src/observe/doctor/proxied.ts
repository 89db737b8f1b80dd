import type { Disconnected, Refused } from '../trace/lines.js'
import { clientsIn } from './connections.js'
import { type CheckContext, groupEntries } from './findings.js'
import { topicsLine } from './messages.js'

/** A client that gives up sooner has not really waited for the broker. */
const UNANSWERED = /with no CONNACK for (?!0\.)/

/** Finds what only a proxy's events show. */
export async function checkProxied(context: CheckContext): Promise<void> {
  const { history, since, slices, findings } = context
  const ends = [...history.refusals.since(since), ...history.cuts.since(since)]

  const isUnreachable = ({ code, reason }: Disconnected | Refused): string | false =>
    code === 'broker-unreachable' ? reason : UNANSWERED.test(reason) && 'it does not answer CONNECT'
  for (const found of await groupEntries<Disconnected | Refused>(ends, slices, isUnreachable)) {
    findings.add('broker-unreachable', found, () => ({
      summary: `The proxy could not reach the broker: ${isUnreachable(found.facts)}`,
      evidence: [clientsIn(found.entries)],
      fix: "Check that the broker is running, and the proxy's --to, --ca and --cert.",
    }))
  }

  const isClosed = ({ code, reason }: Disconnected | Refused): string | false =>
    code === 'closed-by-broker' && reason.replace(/\d+ bytes/, '')
  for (const found of await groupEntries<Disconnected | Refused>(ends, slices, isClosed)) {
    const { clientId = 'A client', type, reason } = found.facts
    findings.add('closed-by-broker', found, () => ({
      summary: `${clientId} was ${type === 'refused' ? 'turned away' : 'cut off'}: ${reason}`,
      evidence: [clientsIn(found.entries)],
      fix:
        type === 'refused'
          ? "Look in the broker's log. Check too that --to has the scheme that its port wants, and --proxy-header."
          : "Look in the broker's log. It may have stopped, or answered a denied or oversize packet by closing.",
    }))
  }

  const misses = history.misses.since(since)
  const subjectOf = ({ code, reason }: (typeof misses)[number]['facts']): string | false | undefined =>
    code === 'not-delivered' && reason
  for (const found of await groupEntries(misses, slices, subjectOf)) {
    const { clientId, topic, reason } = found.facts
    findings.add('not-delivered', found, () => ({
      summary: `${clientId} never got a message on ${topic}: ${reason}`,
      evidence: [topicsLine(found.entries), `missed by ${clientsIn(found.entries)}`],
      fix: "Check that the broker's access rules let the publisher write this topic and the subscriber read it. If they do, look for a full queue in its log.",
    }))
  }
}
