import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, onTestFailed, onTestFinished, test, vi } from 'vitest'
import { requireBroker } from '../../src/api/client/discovery.js'
import { eventually, startHub, startServe } from '../support/hub.js'
import { NATS_SERVERS, nodeConfig, startAsNewGroup, startNats } from '../support/nats.js'
import { lacks } from '../support/programs.js'
import { connect } from '../support/raw-client.js'
import { Dice } from './support/dice.js'
import { lostSessions, outOfOrder, repeatedAtQos2, undelivered, wrongRetained } from './support/promises.js'
import { RoamingPublisher, RoamingSubscriber } from './support/roaming.js'
import { socketNetwork } from './support/socket-network.js'

const SEED = Number(process.env.CLUSTER_SEED ?? 1)
/** Each round causes each kind of fault once. */
const ROUNDS = Number(process.env.CLUSTER_ROUNDS ?? 1)
/** Longer than the failure timeout. */
const LONG_MS = 9000
const RECOVERY_MS = 90_000
const TOPICS = ['load/up/0', 'load/up/1']
/** A loopback address for this run only, so that no other run takes a port while its server is down. */
const NATS_HOST = `127.${1 + (process.pid >> 16)}.${(process.pid >> 8) & 255}.${process.pid & 255}`

/** Three nodes on three NATS servers, each a process, with a bridge to `cloud`. `runs` also has those that have ended. */
async function startCluster(program, cloud) {
  const rules = (topic) => [{ topic, qos: 2 }]
  const bridges = [{ name: 'cloud', url: cloud.url, out: rules('load/up/#'), in: rules('load/down/#') }]
  const nats = await startNats(3, [], program, NATS_HOST)
  const nodes = []
  const runs = []
  async function start(index) {
    await nodes[index]?.done
    nodes[index] = await startServe(nodeConfig(nats, `node${index}`, { bridges }), {
      folder: nodes[index]?.folder,
      patience: RECOVERY_MS,
    })
    runs.push(nodes[index])
  }
  await Promise.all([0, 1, 2].map(start))
  return { servers: nats.servers, nodes, runs, start }
}

/** The number of the node that reports the bridge as connected. */
function bridgeNode({ file }) {
  const ask = async () => {
    const [bridge] = await (await requireBroker({ config: file })).call('bridges.list', {})
    expect(bridge.state).toBe('connected')
    return Number(bridge.node.at(-1))
  }
  return vi.waitFor(ask, { timeout: RECOVERY_MS, interval: 500 })
}

/** Each fault takes the number of a node or server, and resolves once all are running again. */
function faultsOf({ servers, nodes, start }, dice) {
  async function endNode(index, signal, downFor) {
    nodes[index].child.kill(signal)
    await sleep(downFor)
    await start(index)
  }
  async function killServers(some, { wipe = false, downFor = dice.below(LONG_MS) } = {}) {
    await Promise.all(some.map((server) => server.kill()))
    if (wipe) for (const server of some) server.wipe()
    await sleep(downFor)
    if (wipe && some === servers) return startAsNewGroup(servers)
    for (const server of some) await server.start()
  }
  async function pause(signal, duration) {
    signal('SIGSTOP')
    await sleep(duration)
    signal('SIGCONT')
  }
  return {
    "kill the bridge's node until the bridge has moved": async () => {
      const index = await bridgeNode(nodes[0])
      nodes[index].child.kill('SIGKILL')
      await eventually(async () => expect(await bridgeNode(nodes[(index + 1) % 3])).not.toBe(index), RECOVERY_MS)
      await start(index)
    },
    'kill a node and start it at once': (index) => endNode(index, 'SIGKILL', 0),
    'stop a node and start it': (index) => endNode(index, 'SIGTERM', 0),
    'pause a node': (index) => pause((signal) => nodes[index].child.kill(signal), LONG_MS),
    'pause a NATS server': (index) => pause(servers[index].signal, dice.below(LONG_MS)),
    'kill a NATS server': (index) => killServers([servers[index]]),
    'kill each NATS server in turn': async () => {
      for (const server of dice.shuffled(servers)) await killServers([server], { downFor: dice.below(1000) })
    },
    'kill all NATS servers': () => killServers(servers),
    'wipe a NATS server': (index) => killServers([servers[index]], { wipe: true }),
    'wipe all NATS servers': () => killServers(servers, { wipe: true }),
  }
}

async function retainedOn({ port }, topic) {
  const client = await connect(port)
  await client.subscribe(topic, 0)
  await client.ping()
  await client.ping()
  return (await client.disconnect()).find(({ retain }) => retain)?.text ?? ''
}

describe.skipIf(lacks('nats-server')).each(NATS_SERVERS)('three nodes on three of %s', (program) => {
  test('lose nothing acknowledged while nodes and servers are killed, paused, wiped and restarted', {
    timeout: 900_000 * ROUNDS,
  }, async () => {
    // The clients have their own random generator, so that the faults depend only on the seed.
    const [dice, clientDice] = [new Dice(SEED), new Dice(-SEED)]
    const cloud = await startHub({ name: 'cloud' })
    const cluster = await startCluster(program, cloud)
    const { nodes, runs, servers } = cluster
    const deeds = []
    const logs = () => runs.map(({ output }) => output.stderr).join('\n')
    onTestFailed(() => {
      console.log(deeds.join('\n'), logs().replace(/^.* (connected|disconnected) .*\n/gm, ''))
      console.log(servers.map(({ run }) => run.output.stderr).join('\n'))
    })

    const running = () => nodes.filter(({ child }) => (child.exitCode ?? child.signalCode) === null)
    const network = socketNetwork(() => (clientDice.pick(running()) ?? nodes[0]).port)
    const subscribers = [0, 1, 2].map((index) => new RoamingSubscriber(`sub${index}`, network, 'load/#'))
    const atCloud = socketNetwork(() => cloud.port)
    subscribers.push(new RoamingSubscriber('cloud-sub', atCloud, 'load/#'))
    await bridgeNode(nodes[0])
    await eventually(() => expect(subscribers.every(({ subscribed }) => subscribed)).toBe(true), RECOVERY_MS)
    const publishers = [0, 1, 2, 3].map((index) => new RoamingPublisher(`pub${index}`, network, 1 + (index % 2)))
    const cloudPublisher = new RoamingPublisher('cloud-pub', atCloud, 2)
    publishers.push(cloudPublisher)
    const clients = [...subscribers, ...publishers]
    const load = setInterval(() => {
      const publisher = clientDice.pick(publishers)
      const fields = () =>
        publisher === cloudPublisher
          ? { topic: 'load/down/0' }
          : { topic: clientDice.pick(TOPICS), retain: clientDice.chance(0.05) }
      for (let burst = 1 + clientDice.below(8); burst > 0 && publisher.ready; burst--) publisher.publish(fields())
      if (clientDice.chance(0.12)) clientDice.pick(clients.filter(({ online }) => online))?.roam()
    }, 150)
    onTestFinished(() => clearInterval(load))

    async function expectProgress() {
      const before = publishers.map(({ acknowledged }) => acknowledged)
      const stuck = () => publishers.filter(({ acknowledged }, index) => acknowledged < before[index] + 8)
      await eventually(() => expect(stuck().map(({ clientId }) => clientId)).toEqual([]), RECOVERY_MS)
    }
    for (let round = 0; round < ROUNDS; round++) {
      for (const [name, fault] of dice.shuffled(Object.entries(faultsOf(cluster, dice)))) {
        await expectProgress()
        const index = dice.below(3)
        deeds.push(`${new Date().toISOString()} (${Math.round(network.now())} ms) ${name}: ${index}`)
        await fault(index)
      }
    }
    await expectProgress()
    clearInterval(load)

    const expectNone = (breaches) => expect(breaches.slice(0, 20), `${breaches.length} breaches`).toEqual([])
    expectNone(lostSessions(clients))
    await eventually(async () => {
      expect(publishers.map(({ pending }) => pending.size)).toEqual(publishers.map(() => 0))
      expectNone(subscribers.flatMap((subscriber) => undelivered(publishers, [subscriber])))
      for (const topic of TOPICS)
        expectNone(wrongRetained(publishers, topic, await Promise.all(nodes.map((node) => retainedOn(node, topic)))))
    }, RECOVERY_MS)
    expectNone(lostSessions(clients))
    expectNone(subscribers.flatMap((subscriber) => outOfOrder(publishers, subscriber)))
    expectNone(subscribers.flatMap((subscriber) => repeatedAtQos2(publishers, [subscriber])))
    expect([...cloud.broker.sessions].filter(({ clientId }) => !clientId.startsWith('cloud-'))).toHaveLength(1)
    expect(logs()).not.toContain('an error in hubctl')
  })
})
