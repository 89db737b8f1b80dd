import { z } from 'zod'
import { sessionIdOf } from '../../bridge/session/local-session.js'
import type { BridgeStatus } from '../../bridge/status.js'
import { askAll } from '../cluster/nodes.js'
import { atSession } from '../cluster/relay.js'
import type { ApiContext } from '../context.js'
import { noInput } from '../fields.js'
import { type Operation, operation } from '../operation.js'
import { notFound } from '../protocol.js'
import type { DeadLetterSummary } from './messages/dead-letters.js'

export interface BridgeRow extends BridgeStatus {
  /** How many are kept now. Unset if a node of the cluster did not answer. */
  deadLetters?: number
}

const oneBridge = z.strictObject({ name: z.string() })

async function switchBridge(context: ApiContext, name: string, on: boolean): Promise<BridgeStatus> {
  const status = await context.bridges.switch(name, on)
  if (status !== undefined) return status
  const names = context.config.bridges.map((bridge) => bridge.name).join(', ')
  throw notFound(
    `The config has no bridge ${name}`,
    names ? `Give one of: ${names}` : 'Add it under bridges, and reload.',
  )
}

const atBridgeNode: Operation['across'] = (context, call) =>
  atSession(context, call, sessionIdOf(call.input.name as string))

/** Takes each bridge's status from the node that has its session. */
async function listCluster(context: ApiContext, signal: AbortSignal): Promise<BridgeStatus[]> {
  const { answers } = await askAll(context, (api) => api.call('bridges.list', {}, signal) as Promise<BridgeStatus[]>)
  const byName = new Map<string, BridgeStatus>()
  for (const { node, answer } of answers) {
    for (const status of answer)
      if (!byName.has(status.name) || status.node === node.name) byName.set(status.name, status)
  }
  return [...byName.values()]
}

function withDeadLetters(statuses: BridgeStatus[], groups: { bridge?: string; count: number }[]): BridgeRow[] {
  return statuses.map((status) => ({
    ...status,
    deadLetters: groups.reduce((total, { bridge, count }) => total + (bridge === status.name ? count : 0), 0),
  }))
}

function listHere({ bridges, broker }: ApiContext): BridgeRow[] {
  const groups = [...broker.deadLetters.queues].map(({ deadLetters, deliveryQueue }) => ({
    bridge: deadLetters.bridge,
    count: deliveryQueue.queued.length,
  }))
  return withDeadLetters(bridges.list(), groups)
}

/** A bridge's dead letters may be on any node. */
async function listAcross(context: ApiContext, signal: AbortSignal): Promise<BridgeRow[]> {
  const statuses = context.bridges.elsewhere ? await listCluster(context, signal) : context.bridges.list()
  if (statuses.length === 0) return []
  const { answers, unanswered } = await askAll(
    context,
    (api): Promise<DeadLetterSummary> => api.call('dead-letters.summary', {}, signal),
  )
  if (unanswered.length > 0 || context.cluster?.cutOff !== undefined)
    return statuses.map((status) => ({ ...status, deadLetters: undefined }))
  return withDeadLetters(
    statuses,
    answers.flatMap(({ answer }) => answer.groups),
  )
}

export const bridges = {
  'bridges.list': operation({
    method: 'GET',
    path: '/v1/bridges',
    summary: 'The links to other brokers, with their state and backlog',
    input: noInput,
    run: listHere,
    across: (context, { signal }) => ({ run: () => listAcross(context, signal) }),
  }),

  'bridges.start': operation({
    method: 'POST',
    path: '/v1/bridges/{name}/start',
    summary: 'Start a stopped bridge, or make one that is down reconnect now',
    input: oneBridge,
    run: (context, { name }) => switchBridge(context, name, true),
    across: atBridgeNode,
  }),

  'bridges.stop': operation({
    method: 'POST',
    path: '/v1/bridges/{name}/stop',
    summary: "Close a bridge's link; its messages keep queueing",
    input: oneBridge,
    run: (context, { name }) => switchBridge(context, name, false),
    across: atBridgeNode,
  }),
}
