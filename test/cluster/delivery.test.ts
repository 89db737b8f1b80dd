import { describe } from 'vitest'
import { deliveryTests } from '../protocol/delivery/all.js'
import { startHub } from '../support/hub.js'
import { nodeConfig, startNats } from '../support/nats.js'
import { lacks } from '../support/programs.js'

async function twoNodes(config) {
  const nats = await startNats()
  const nodes = [await startHub(nodeConfig(nats, 'a', config)), await startHub(nodeConfig(nats, 'b', config))]
  async function skip(ms) {
    for (const { broker } of nodes) await broker.cluster.peers.caughtUp()
    for (const { clock } of nodes) clock.skipped.wall += ms
    for (const { clock } of nodes) clock.skipped.monotonic += ms
    // Only the brokers' clocks jump, not the heartbeats, so the leases must be extended by the same amount.
    for (const { broker } of nodes) broker.cluster.renewLease(broker.cluster.leaseLeft + ms)
    for (const node of nodes) await node.skip(0)
  }
  return { publisherPort: nodes[0].port, subscriberPort: nodes[1].port, skip }
}

describe.skipIf(lacks('nats-server'))('with publisher and subscriber on different nodes', () => {
  deliveryTests(twoNodes)
})
