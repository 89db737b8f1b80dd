import { expect } from 'vitest'
import { connectClient, eventually, startHub } from '../support/hub.js'
import { nodeConfig, startNats } from '../support/nats.js'

/** Nodes in this process, by name, once each knows all the others. `inputs` has config keys by name, and for `all`. */
export async function startNodes(names, inputs = {}) {
  const nats = await startNats()
  const nodes = {}
  for (const name of names) nodes[name] = await startHub(nodeConfig(nats, name, { ...inputs.all, ...inputs[name] }))
  await eventually(() => {
    for (const { hub } of Object.values(nodes)) expect(hub.cluster.nodeNames).toEqual(names)
  })
  return { nats, ...nodes }
}

export async function subscribed({ url }, clientId, filters, options = {}) {
  const client = await connectClient(url, { clientId, ...options })
  await client.subscribeAsync(filters, { qos: 1 })
  return client
}

/** Leaves a persistent session behind. */
export async function subscribeAndLeave(node, clientId, filters) {
  await (await subscribed(node, clientId, filters, { clean: false })).endAsync()
  await eventually(() => expect(node.broker.sessions.get(clientId).online).toBe(false))
}
