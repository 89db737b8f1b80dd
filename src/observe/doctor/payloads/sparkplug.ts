import type { Decodable } from '../../../payload/content.js'
import { PayloadDecoder } from '../../../payload/decoder.js'
import { documentOf } from '../../../payload/fields.js'
import { nodesWithLostBirths, type Sender } from '../../../payload/sparkplug/births.js'
import { metricOf, type SparkplugPayload } from '../../../payload/sparkplug/model.js'
import { filterOf, nodeName, parseSparkplugTopic } from '../../../payload/sparkplug/topic.js'
import { SPARKPLUG_FILTERS, SparkplugEvents } from '../../sparkplug/events.js'
import type { Endpoint, SparkplugNetwork } from '../../sparkplug/network.js'
import { describePayload } from '../../trace/content.js'
import type { TraceLine } from '../../trace/lines.js'
import { type FindingCode, listed, shellWord } from '../findings.js'
import type { PayloadCheckContext } from './context.js'
import { bdSeqText, type Fault, SparkplugFaults } from './sparkplug-faults.js'

/** It keeps the usual question quick. One about a longer time reads everything. */
const QUICK = { ms: 20 * 60_000, messages: 50_000 }
const BATCH_LINES = 100
const SHOWN_LENGTH = 100

const ASK_REBIRTH = 'Send the node an NCMD with `Node Control/Rebirth` true'
const WORDING: Record<Fault['kind'], { code: FindingCode; says: string; label: [string, string]; fix: string }> = {
  'no-birth': {
    code: 'sparkplug-no-birth',
    says: 'sends data without a birth, so hosts discard it',
    label: ['cause', 'causes'],
    fix: `${ASK_REBIRTH}. It must publish NBIRTH and each DBIRTH after every connect, before any data.`,
  },
  alias: {
    code: 'sparkplug-no-birth',
    says: 'sends aliases that its birth does not define',
    label: ['unknown alias', 'unknown aliases'],
    fix: `${ASK_REBIRTH}. It must publish a new birth whenever it adds a metric.`,
  },
  sequence: {
    code: 'sparkplug-sequence',
    says: 'has gaps in its seq, so hosts take messages for lost',
    label: ['seq', 'seq'],
    fix: 'A node and its devices share one seq, which rises by one and wraps after 255. Look for lost or denied messages, and for two programs with this node id.',
  },
  will: {
    code: 'sparkplug-will',
    says: 'has no will that hosts would accept, so they show its last values as live when it dies',
    label: ['cause', 'causes'],
    fix: 'Have it connect with its NDEATH as the will, with the same bdSeq as in the NBIRTH that follows.',
  },
  rebirths: {
    code: 'sparkplug-rebirths',
    says: 'is born again and again: five times or more within five minutes',
    label: ['before a birth', 'before a birth'],
    fix: 'If a host asks for them, look for gaps in seq and unknown aliases. If the node reconnects, `hubctl trace --client ID --since 15m` says why.',
  },
}

export async function checkSparkplug(context: PayloadCheckContext): Promise<void> {
  const { source, payloads, range, slices, findings } = context
  const lost = nodesWithLostBirths(await payloads.births.since(0))
  const { kind, blindSpots } = source.info
  const faults = new SparkplugFaults({
    logsBirthsOf: (topic) => kind === 'broker' && !lost(nodeName(topic)) && payloads.births.keeps(filterOf(topic)),
    filtered: blindSpots.includes('untraced'),
  })
  const events = new SparkplugEvents()
  const take = async (lines: TraceLine[], flush?: boolean): Promise<void> => {
    for (const event of await events.take(lines, flush)) faults.take(event)
    if (slices.due()) await slices.pause()
  }
  await take((await payloads.births.since(range.since)).filter(({ at }) => Date.parse(at) <= range.until))
  const limit = range.until - range.since <= QUICK.ms ? QUICK.messages : undefined
  for await (const lines of source.past(
    { ...range, filters: SPARKPLUG_FILTERS, connections: true, limit },
    slices.signal,
  )) {
    for (const line of lines) if (line.type === 'gap' && line.reason === 'limit') context.missed(line)
    for (let at = 0; at < lines.length; at += BATCH_LINES) await take(lines.slice(at, at + BATCH_LINES))
  }
  await take([], true)

  const groups = new Map<string, Fault[]>()
  for (const fault of [...faults.list(), ...(await faultsOfWills(context, faults.network))]) {
    const group = groups.get(`${fault.kind} ${fault.subject}`) ?? []
    groups.set(`${fault.kind} ${fault.subject}`, group)
    group.push(fault)
  }
  for (const group of groups.values()) {
    const [{ kind, subject, at }] = group
    const { code, says, label, fix } = WORDING[kind]
    // The births that made it a storm count too.
    const count = group.length + (kind === 'rebirths' ? 4 : 0)
    findings.add(code, { count, firstAt: at, lastAt: group[group.length - 1].at }, () => ({
      summary: `Sparkplug ${subject} ${says}`,
      evidence: [
        listed(
          label[0],
          group.map(({ detail }) => detail),
          label[1],
        ),
        listed(
          'client',
          group.map(({ clientId }) => clientId),
        ),
      ],
      fix,
    }))
  }
  await checkRetained(context)
}

/** For nodes that are still connected, or were born in the time asked about. */
async function faultsOfWills(
  { present, range, slices }: PayloadCheckContext,
  network: SparkplugNetwork,
): Promise<Fault[]> {
  const faults: Fault[] = []
  for (const [subject, node] of network.nodes) {
    const { from, at = 0 } = node.birth ?? {}
    if (from?.will === undefined || network.relaysOthers(from)) continue
    const connected = present.connectionOf(from.clientId ?? '')?.address === from.address
    const detail = (connected || at >= range.since) && (await willFault(node, from.will))
    if (detail) faults.push({ kind: 'will', subject, detail, clientId: from.clientId, at })
    if (slices.due()) await slices.pause()
  }
  return faults
}

async function willFault(
  { topic, birth }: Endpoint,
  will: NonNullable<Sender['will']> | null,
): Promise<string | undefined> {
  if (will === null) return 'it connected with no will'
  const named = parseSparkplugTopic(will.topic)
  if (named?.kind !== 'DEATH' || named.device !== undefined || nodeName(named) !== nodeName(topic))
    return `its will goes to ${will.topic}, not to its NDEATH topic`
  const { decoded, decodeError = 'it is empty' } = await decodedAs(will.topic, Buffer.from(will.payload, 'base64'))
  if (decoded === undefined) return `its will is no Sparkplug payload: ${decodeError}`
  const bdSeq = metricOf(decoded as SparkplugPayload, 'bdSeq')
  return !birth?.decoded || (bdSeq !== undefined && bdSeq === birth.bdSeq) ? undefined : bdSeqText(bdSeq, birth.bdSeq)
}

async function decodedAs(topic: string, bytes: Buffer): Promise<Decodable> {
  const message = { topic, ...describePayload(bytes, bytes.length) }
  await new PayloadDecoder().decodeAll([message])
  return message
}

async function checkRetained({ present, slices, findings }: PayloadCheckContext): Promise<void> {
  for (const retained of present.retained()) {
    const kind = retained && parseSparkplugTopic(retained.topic)?.kind
    if (retained && (kind === 'CMD' || kind === 'DATA')) {
      const { topic, origin, receivedAt } = retained
      const metrics = JSON.stringify(documentOf(await decodedAs(topic, Buffer.from(retained.payload))))
      const describe = () => ({
        summary:
          kind === 'CMD'
            ? `A Sparkplug command is retained on ${topic}, so the node obeys it again each time it connects`
            : `Sparkplug data is retained on ${topic}, so each new subscriber gets old values, out of sequence`,
        evidence: [
          metrics && `payload: ${metrics.slice(0, SHOWN_LENGTH)}${metrics.length > SHOWN_LENGTH ? '…' : ''}`,
          origin.clientId && `written by ${origin.clientId}`,
        ],
        fix: `Run \`hubctl retained delete ${shellWord(topic)}\`, and have its sender publish without retain.`,
      })
      findings.add('sparkplug-retained', { firstAt: receivedAt }, describe, kind === 'CMD' ? 1 : 0)
    }
    if (slices.due()) await slices.pause()
  }
}
