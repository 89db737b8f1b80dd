import { jetstreamManager } from '@nats-io/jetstream'
import { connect as connectNats } from '@nats-io/transport-node'
import { expect, onTestFinished } from 'vitest'
import { eventually, startHub } from '../../support/hub.js'
import { nodeConfig } from '../../support/nats.js'
import { connect, persistent, texts } from '../../support/raw-client.js'

// For tests that store sessions and retained messages, damage NATS, and check that the data survives.

export const REJOIN_MS = 60_000
// A restarted server ends before the nodes do.
const QUICK_STOP = { shutdown: { timeout: '1s' } }

export const joinCount = ({ logged }) => logged.filter((line) => line.includes('joined the cluster')).length
export const losses = ({ broker }) =>
  [...broker.deadLetters.queues].filter(({ deadLetters }) => deadLetters.reason === 'lost')
export const isMissing = ({ hub }) => hub.monitor.alarms.has('cluster_store_missing')

export async function join(nats, name, folder?, cluster = {}) {
  const node = await startHub(nodeConfig(nats, name, { ...QUICK_STOP, cluster }), { folder })
  await eventually(() => expect(node.hub.cluster.cutOff).toBeUndefined(), REJOIN_MS)
  return node
}

/** Resolves once no takeover is in progress. */
export const settled = (node, count) =>
  eventually(() => expect(node.hub.cluster.membership.entries.size).toBe(count), REJOIN_MS)

export async function leaveSession(node, clientId = 'device') {
  const device = await connect(node.port, persistent(clientId))
  await device.subscribe('t')
  await device.disconnect()
}

export async function publishAll(node, payloads) {
  const publisher = await connect(node.port)
  for (const payload of payloads) expect((await publisher.publish('t', payload)).reasonCode ?? 0).toBe(0)
  await publisher.disconnect()
}

/** Expects the session to exist, with exactly those messages. */
export async function expectBacklog(node, payloads, clientId = 'device') {
  const device = await connect(node.port, persistent(clientId))
  expect(device.connack.sessionPresent).toBe(true)
  const received = await device.receive(payloads.length)
  await publishAll(node, ['end'])
  expect(texts([...received, ...(await device.receive())])).toEqual([...payloads, 'end'])
  await device.disconnect()
}

export const retained = ({ broker }) =>
  Object.fromEntries(
    [...broker.retained.trie.values()]
      .filter(({ key }) => key !== 0)
      .map((entry) => entry.toMessage())
      .map(({ topic, payload }) => [`${topic}`, `${payload}`]),
  )

export async function retain(node, payloads) {
  const publisher = await connect(node.port)
  for (const [topic, payload] of Object.entries(payloads)) await publisher.publish(topic, payload, { retain: true })
  await publisher.disconnect()
}

export async function managerOf({ urls }) {
  const connection = await connectNats({ servers: urls })
  onTestFinished(() => connection.close())
  return jetstreamManager(connection)
}

/** Waits until each of the streams has three replicas that are up to date. */
export async function expectThreeReplicas(nats) {
  const { streams } = await eventually(() => managerOf(nats), REJOIN_MS)
  const healthy = ({ cluster }) => 1 + cluster.replicas.filter(({ current }) => current).length
  await eventually(async () => expect((await streams.list().next()).map(healthy)).toEqual([3, 3, 3, 3, 3]), REJOIN_MS)
}
