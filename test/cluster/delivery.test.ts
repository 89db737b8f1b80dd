import { describe } from 'vitest'
import { optionTests } from '../protocol/delivery/options.js'
import { propertyTests } from '../protocol/delivery/properties.js'
import { qosTests } from '../protocol/delivery/qos.js'
import { retainedTests } from '../protocol/delivery/retained.js'
import { routeTests } from '../protocol/delivery/routes.js'
import { sessionTests, takeoverTests } from '../protocol/delivery/sessions.js'
import { sharedTests } from '../protocol/delivery/shared.js'
import { willTests } from '../protocol/delivery/wills.js'
import { startHub } from '../support/hub.js'
import { nodeConfig, startNats } from '../support/nats.js'
import { lacks } from '../support/programs.js'

async function twoNodes(config) {
  const nats = await startNats()
  const nodes = [await startHub(nodeConfig(nats, 'a', config)), await startHub(nodeConfig(nats, 'b', config))]
  async function skip(ms) {
    for (const { broker } of nodes) await broker.peers.caughtUp()
    for (const { clock } of nodes) clock.skipped.wall += ms
    for (const { clock } of nodes) clock.skipped.monotonic += ms
    // Only the brokers' clocks jump, not the heartbeats, so the leases move with them.
    for (const { broker } of nodes) broker.leaseUntil += ms
    for (const node of nodes) await node.skip(0)
  }
  return { publisherPort: nodes[0].port, subscriberPort: nodes[1].port, skip }
}

describe.skipIf(lacks('nats-server'))('with publisher and subscriber on different nodes', () => {
  describe('QoS and matching', () => qosTests(twoNodes))
  describe('retained messages', () => retainedTests(twoNodes))
  describe('wills', () => willTests(twoNodes))
  describe('sessions', () => sessionTests(twoNodes))
  describe('takeover', () => takeoverTests(twoNodes))
  describe('shared subscriptions', () => sharedTests(twoNodes))
  describe('subscription options', () => optionTests(twoNodes))
  describe('properties', () => propertyTests(twoNodes))
  describe('routes', () => routeTests(twoNodes))
})
