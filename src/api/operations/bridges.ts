import { z } from 'zod'
import { sessionIdOf } from '../../bridge/session/local-session.js'
import type { BridgeStatus } from '../../bridge/status.js'
import type { Hub } from '../../hub.js'
import { noInput } from '../fields.js'
import { askAll } from '../nodes.js'
import { type Operation, operation } from '../operation.js'
import { notFound } from '../protocol.js'
import { atSession } from '../relay.js'

const oneBridge = z.strictObject({ name: z.string() })

async function switchBridge(hub: Hub, name: string, on: boolean): Promise<BridgeStatus> {
  const status = await hub.bridges.switch(name, on)
  if (status !== undefined) return status
  const names = hub.config.bridges.map((bridge) => bridge.name).join(', ')
  throw notFound(
    `The config has no bridge ${name}`,
    names ? `Give one of: ${names}` : 'Add it under bridges, and reload.',
  )
}

const atBridgeNode: Operation['across'] = (hub, call) => atSession(hub, call, sessionIdOf(call.input.name as string))

/** Takes each bridge's status from the node that has its session. */
async function listCluster(hub: Hub, signal: AbortSignal): Promise<BridgeStatus[]> {
  const { answers } = await askAll(hub, (api) => api.call('bridges.list', {}, signal) as Promise<BridgeStatus[]>)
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
    run: (hub) => hub.bridges.list(),
    across: (hub, { signal }) => (hub.bridges.elsewhere ? { run: () => listCluster(hub, signal) } : undefined),
  }),

  'bridges.start': operation({
    method: 'POST',
    path: '/v1/bridges/{name}/start',
    summary: 'Start a stopped bridge, or make one that is down reconnect now',
    input: oneBridge,
    run: (hub, { name }) => switchBridge(hub, name, true),
    across: atBridgeNode,
  }),

  'bridges.stop': operation({
    method: 'POST',
    path: '/v1/bridges/{name}/stop',
    summary: "Close a bridge's link; its messages keep queueing",
    input: oneBridge,
    run: (hub, { name }) => switchBridge(hub, name, false),
    across: atBridgeNode,
  }),
}
