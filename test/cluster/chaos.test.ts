import { setTimeout as sleep } from 'node:timers/promises'
import fc from 'fast-check'
import { describe, expect, onTestFailed, onTestFinished, test } from 'vitest'
import { eventually, startServe } from '../support/hub.js'
import { nodeConfig, startNats } from '../support/nats.js'
import { lacks } from '../support/programs.js'
import { RoamingPublisher, RoamingSubscriber } from './roaming.js'

const SEED = Number(process.env.CLUSTER_SEED ?? 1)
/** Each round does each kind of harm once. */
const ROUNDS = Number(process.env.CLUSTER_ROUNDS ?? 1)
/** Longer than the others wait before they take a node over. */
const LONG_MS = 9000
const RECOVERY_MS = 90_000

describe.skipIf(lacks('nats-server'))('three nodes on three NATS servers', () => {
  test('lose nothing acknowledged while nodes and servers are killed, paused and restarted', {
    timeout: 500_000 * ROUNDS,
  }, async () => {
    const dice = fc.sample(fc.noBias(fc.nat()), { seed: SEED, numRuns: 100_000 }).values()
    const below = (limit) => dice.next().value % limit
    const nats = await startNats(3)
    const start = (index, folder?) => startServe(nodeConfig(nats, `node${index}`), { folder })
    const nodes = await Promise.all([0, 1, 2].map((index) => start(index)))
    const runs = [...nodes]
    const deeds = []
    const logs = () => runs.map(({ output }) => output.stderr).join('\n')
    onTestFailed(() =>
      console.log(deeds.join('\n'), logs().replace(/^.* (connected|disconnected|message dropped) .*\n/gm, '')),
    )

    const pickPort = () => nodes[below(3)].port
    const subscribers = [0, 1, 2].map((index) => new RoamingSubscriber(`sub${index}`, pickPort))
    await eventually(() => expect(subscribers.every(({ subscribed }) => subscribed)).toBe(true), RECOVERY_MS)
    const publishers = [0, 1, 2, 3].map((index) => new RoamingPublisher(`pub${index}`, pickPort, 1 + (index % 2)))
    const clients = [...subscribers, ...publishers]
    onTestFailed(() => console.log(clients.map((client) => client.describe()).join('\n')))
    const load = setInterval(() => {
      for (const publisher of publishers) publisher.publish()
      if (below(30) === 0) clients.filter(({ online }) => online)[below(clients.length)]?.roam()
    }, 30)
    onTestFinished(() => clearInterval(load))

    async function killNode(index, downFor) {
      nodes[index].child.kill('SIGKILL')
      await sleep(downFor)
      await restartNode(index)
    }
    async function restartNode(index) {
      nodes[index].child.kill('SIGTERM')
      await nodes[index].done
      nodes[index] = await start(index, nodes[index].folder)
      runs.push(nodes[index])
    }
    async function pause(signal, duration) {
      signal('SIGSTOP')
      await sleep(duration)
      signal('SIGCONT')
    }
    const harms = {
      'kill a node for long': (index) => killNode(index, LONG_MS),
      'kill a NATS server': async (index) => {
        await nats.servers[index].kill()
        await sleep(below(LONG_MS))
        await nats.servers[index].start()
      },
      'pause a node': (index) => pause((signal) => nodes[index].child.kill(signal), LONG_MS),
      'kill a node and start it at once': (index) => killNode(index, 0),
      'pause a NATS server': (index) => pause(nats.servers[index].signal, below(LONG_MS)),
      'stop a node and start it': restartNode,
    }
    async function expectProgress() {
      const before = publishers.map(({ acknowledged }) => acknowledged.length)
      const moved = () => publishers.map(({ acknowledged }, index) => acknowledged.length > before[index] + 100)
      await eventually(() => expect(moved()).not.toContain(false), RECOVERY_MS)
    }
    for (let round = 0; round < ROUNDS; round++) {
      for (const [name, harm] of Object.entries(harms)) {
        await expectProgress()
        const index = below(3)
        deeds.push(`${new Date().toISOString()} ${name}: ${index}`)
        await harm(index)
      }
    }
    await expectProgress()
    clearInterval(load)

    await eventually(() => {
      for (const { clientId, acknowledged, pending } of publishers) {
        expect(pending.size).toBe(0)
        for (const { received } of subscribers) expect(received[clientId]).toContain(acknowledged.at(-1))
      }
    }, RECOVERY_MS)
    expect(clients.filter(({ lostSession }) => lostSession).map(({ clientId }) => clientId)).toEqual([])
    for (const { clientId, acknowledged, qos } of publishers) {
      for (const { received, clientId: to } of subscribers) {
        const got = new Set(received[clientId])
        const promised = new Set(acknowledged)
        const inOrder = [...got].filter((number) => promised.has(number))
        const flow = `${clientId} to ${to}`
        expect(
          acknowledged.filter((number) => !got.has(number)),
          `lost from ${flow}`,
        ).toEqual([])
        expect(
          inOrder.filter((number, index) => number < inOrder[index - 1]),
          `late from ${flow}`,
        ).toEqual([])
        if (qos === 2) expect(received[clientId].length - got.size, `repeats from ${flow}`).toBe(0)
      }
    }
    expect(logs()).not.toContain('an error in hubctl')
  })
})
