import type { Duplex } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Cluster } from '../../cluster/cluster.js'
import type { Member } from '../../cluster/member.js'
import type { MemberRecord } from '../../cluster/membership/membership.js'
import type { TimeRange } from '../../observe/source/event-source.js'
import type { Gap } from '../../observe/trace/lines.js'
import { within } from '../../pacing/within.js'
import { isoTime } from '../../text/phrases.js'
import { UserError } from '../../text/user-error.js'
import { ApiClient } from '../client/client.js'
import type { ApiContext } from '../context.js'
import { ApiError, BrokerGone, NO_ANSWER, NoAnswer, notFound, type Scope } from '../protocol.js'

/** Three missed heartbeats. */
const SILENT_AFTER_MS = 3000
const WATCH_MS = 250
const TAKEOVER_TIMEOUT_MS = 10_000

export interface NodeRow {
  name: string
  /** Changes each time the node starts. */
  id: string
  /** `silent`: it has missed heartbeats. `leaving`: it stopped or died, and what it held is being taken over. `missing`: NATS has lost its store, which waits for a node's copy. */
  state: 'running' | 'silent' | 'leaving' | 'missing'
  self: boolean
  takenOverBy?: string
  startedAt: string
  clients: number
  sessions: number
  /** Bytes for that node that it has not confirmed yet. */
  pendingBytes?: number
}

export type NodeRef = Pick<NodeRow, 'name' | 'id' | 'self'>

export interface NodeAnswers<Answer> {
  answers: { node: NodeRef; answer: Answer }[]
  /** The names of the nodes that did not answer. */
  unanswered: string[]
}

export function requireCluster({ cluster }: Pick<ApiContext, 'cluster'>): Cluster {
  if (cluster === undefined) throw new UserError('This broker is not in a cluster', 'Give its config a cluster key.')
  return cluster
}

/** Throws unless this node is a working member of a cluster. */
export function requireMember(cluster: Cluster | undefined): Member {
  const { incarnation, cutOff } = requireCluster({ cluster })
  if (incarnation === undefined || cutOff !== undefined)
    throw new ApiError(NO_ANSWER, `This node is cut off: ${cutOff}`, 'Ask another node.')
  return incarnation.member
}

/** Throws unless this node's copy of what all nodes share, such as the retained messages, is known to be complete. */
export function requireCompleteCopy(context: ApiContext): void {
  requireMember(context.cluster)
  const missing = missingNodes(context)
  if (missing.length > 0) throw new NoAnswer(missing)
}

const missingNodes = (context: ApiContext): string[] => namesOfAbsent(context, ({ awaited }) => awaited === true)

/**
 * Names the nodes of some stores that cannot be asked. A running node's store from before it last joined is named only
 * if there is no other, because it usually waits for the others.
 */
function namesOfAbsent(context: ApiContext, isAbsent: (record: MemberRecord) => boolean): string[] {
  const records = [...(context.cluster?.membership?.entries.values() ?? [])].map(({ record }) => record)
  const names = [...new Set(records.filter(isAbsent).map(({ name }) => name))].sort()
  const running = nodesOf(context).map(({ name }) => name)
  const away = names.filter((name) => !running.includes(name))
  return away.length > 0 ? away : names.map((name) => `${name} (its store from before it last joined)`)
}

export function nodeRows({ membership, incarnation }: Cluster): NodeRow[] {
  const stateOf = ({ executor, vacant, awaited }: MemberRecord, silence: number): NodeRow['state'] =>
    awaited
      ? 'missing'
      : executor !== undefined || vacant
        ? 'leaving'
        : silence > SILENT_AFTER_MS
          ? 'silent'
          : 'running'
  const rows = [...(membership?.entries.values() ?? [])].map((entry): NodeRow => {
    const { name, store, executor, startedAt, clients, sessions } = entry.record
    return {
      name,
      id: store,
      state: stateOf(entry.record, membership?.silence(entry) ?? 0),
      self: store === incarnation?.member.store,
      takenOverBy: executor,
      startedAt: isoTime(startedAt),
      clients,
      sessions,
      pendingBytes: incarnation?.member.linkTo(store)?.backlog,
    }
  })
  return rows.sort((one, other) => one.name.localeCompare(other.name))
}

/** This node, whether it has joined or not, then the others that have not left. */
export function nodesOf(context: ApiContext): NodeRef[] {
  const rows = context.cluster ? nodeRows(context.cluster) : []
  const others = rows.filter(({ self, state }) => !self && (state === 'running' || state === 'silent'))
  return [{ name: context.config.name, id: rows.find(({ self }) => self)?.id ?? '', self: true }, ...others]
}

/** Says which nodes' recordings cannot be asked, because they have left. */
export function gapsOfGoneNodes(context: ApiContext, range: TimeRange): Gap[] {
  const present = nodesOf(context).map(({ name }) => name)
  return context.recorder.peers.gaps(range, present).map((gap) => ({ ...gap, cluster: context.config.cluster?.name }))
}

export function nodeNamed(context: ApiContext, wanted: string): NodeRef {
  const nodes = nodesOf(context)
  const [node, duplicate] = nodes.filter(({ name, id }) => name === wanted || id === wanted)
  if (duplicate) throw new UserError(`Several nodes are named ${wanted}`, 'Give the id from `hubctl cluster status`.')
  if (node) return node
  const names = nodes.map(({ name }) => name).join(', ')
  throw notFound(
    `There is no node ${wanted}`,
    context.cluster ? `The nodes are ${names}.` : `This broker is ${names}, and is in no cluster.`,
  )
}

export function clientOf(context: ApiContext, node: NodeRef, reach: Scope['reach']): ApiClient {
  return new ApiClient(
    { name: node.name, dial: () => (node.self ? context.api.connect() : dial(context, node)) },
    { reach },
  )
}

/** Opens a tunnel to a node. It has no timeout, but is destroyed when either node loses contact. */
function dial(context: ApiContext, { id }: NodeRef): Duplex {
  const cluster = requireCluster(context)
  const fault = (): Error | undefined => {
    if (cluster.cutOff !== undefined) return new Error(`${context.config.name} is cut off: ${cluster.cutOff}`)
    const state = nodeRows(cluster).find((row) => row.id === id)?.state ?? 'gone'
    return state === 'running' ? undefined : new Error(`it is ${state}`)
  }
  const known = fault()
  if (known) throw known
  const tunnel = cluster.connect(id)
  const watch = setInterval(() => fault() && tunnel.destroy(fault()), WATCH_MS)
  return tunnel.once('close', () => clearInterval(watch))
}

/** Asks every node at once, this one too. An answer that is `enough` ends the wait for the others. */
export async function askAll<Answer>(
  context: ApiContext,
  ask: (api: ApiClient) => Promise<Answer>,
  enough?: (answer: Answer) => boolean,
): Promise<NodeAnswers<Answer>> {
  const nodes = nodesOf(context)
  const received = new Map<NodeRef, Answer>()
  await new Promise((resolve, reject) => {
    const asked = nodes.map(async (node) => {
      try {
        const answer = await ask(clientOf(context, node, 'part'))
        received.set(node, answer)
        if (enough?.(answer)) resolve(undefined)
      } catch (error) {
        if (!(error instanceof BrokerGone)) throw error
      }
    })
    Promise.all(asked).then(resolve, reject)
  })
  return {
    answers: nodes.filter((node) => received.has(node)).map((node) => ({ node, answer: received.get(node) as Answer })),
    unanswered: [...nodes.filter((node) => !received.has(node)).map(({ name }) => name), ...missingNodes(context)],
  }
}

/**
 * `askAll` for stored state. A departed node's sessions are on no running node, so this waits for their takeover, and
 * lists the node as unanswered if that takes too long.
 */
export async function askWholeCluster<Answer>(
  context: ApiContext,
  ask: (api: ApiClient) => Promise<Answer>,
): Promise<NodeAnswers<Answer>> {
  const cluster = requireCluster(context)
  const leaving = (): string[] =>
    namesOfAbsent(context, ({ executor, vacant, handedOver }) => Boolean(vacant || executor) && !handedOver)
  requireMember(cluster)
  await within(TAKEOVER_TIMEOUT_MS, cluster.membership?.refresh(), () => {
    throw new ApiError(NO_ANSWER, 'NATS does not answer, so the nodes are not known', 'See `hubctl cluster status`.')
  })
  for (let waited = 0; leaving().length > 0 && waited < TAKEOVER_TIMEOUT_MS; waited += WATCH_MS) await sleep(WATCH_MS)
  const left = leaving()
  const { answers, unanswered } = await askAll(context, ask)
  return { answers, unanswered: [...new Set([...unanswered, ...left])] }
}
