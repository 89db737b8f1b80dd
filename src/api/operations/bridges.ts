import { z } from 'zod'
import type { BridgeStatus } from '../../bridge/status.js'
import type { Hub } from '../../hub.js'
import { noInput } from '../fields.js'
import { operation } from '../operation.js'
import { notFound } from '../protocol.js'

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

export const bridges = {
  'bridges.list': operation({
    method: 'GET',
    path: '/v1/bridges',
    summary: 'The links to other brokers, with their state and backlog',
    input: noInput,
    run: (hub) => hub.bridges.list(),
  }),

  'bridges.start': operation({
    method: 'POST',
    path: '/v1/bridges/{name}/start',
    summary: 'Start a stopped bridge, or have one that is down try again now',
    input: oneBridge,
    run: (hub, { name }) => switchBridge(hub, name, true),
  }),

  'bridges.stop': operation({
    method: 'POST',
    path: '/v1/bridges/{name}/stop',
    summary: "Close a bridge's link; its messages go on queueing",
    input: oneBridge,
    run: (hub, { name }) => switchBridge(hub, name, false),
  }),
}
