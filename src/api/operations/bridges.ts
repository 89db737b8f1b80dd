import { z } from 'zod'
import { sessionIdOf } from '../../bridge/session/local-session.js'
import type { BridgeStatus } from '../../bridge/status.js'
import { askAll } from '../cluster/nodes.js'
import { atSession } from '../cluster/relay.js'
import type { ApiContext } from '../context.js'
import { noInput } from '../fields.js'
import { type Operation, operation } from '../operation.js'
import { notFound } from '../protocol.js'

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

export const bridges = {
  'bridges.list': operation({
    method: 'GET',
    path: '/v1/bridges',
    summary: 'The links to other brokers, with their state and backlog',
    input: noInput,
    run: (context) => context.bridges.list(),
    across: (context, { signal }) =>
      context.bridges.elsewhere ? { run: () => listCluster(context, signal) } : undefined,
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
