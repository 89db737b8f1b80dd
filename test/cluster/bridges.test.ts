import { join } from 'node:path'
import { describe, expect, it } from 'vitest'
import { publishAll, reaches, statusOf } from '../bridge/support.js'
import { hubctl, tempFolder } from '../support/cli.js'
import { eventually, startHub, startServe } from '../support/hub.js'
import { nodeConfig, startNats } from '../support/nats.js'
import { lacks } from '../support/programs.js'
import { connect, persistent } from '../support/raw-client.js'
import { startCable, startNodes, subscribed } from './support/nodes.js'

const bridgeTo = ({ url }, keys) => ({
  bridges: [{ name: 'cloud', url, out: [{ topic: 'up' }], in: [{ topic: 'down' }], ...keys }],
})
const payloadsOf = ({ messages }) => [...new Set(messages.map(({ payload }) => payload))]
const hears = (reader, payloads) => eventually(() => expect(payloadsOf(reader)).toEqual(payloads))
const bridgeIdsAt = ({ broker }) =>
  [...broker.sessions].filter(({ subscriptions }) => subscriptions.has('down')).map(({ clientId }) => clientId)
const sessionIdsOf = (...nodes) =>
  nodes.flatMap(({ broker }) => [...broker.sessions.ofBridges].map(({ clientId }) => clientId))

async function startCloud() {
  const cloud = await startHub({ name: 'cloud' })
  return { cloud, up: await subscribed(cloud, 'reader', 'up') }
}

/** A broker that ran alone, has stopped, and has a message waiting in each direction. */
async function strandedAlone(cloud, keys) {
  const lone = await startHub({ name: 'lone', ...bridgeTo(cloud, keys) })
  await reaches(lone, { state: 'connected' })
  await (await connect(lone.port, persistent('keeper'))).subscribe('down', 1)
  await lone.hub.bridges.switch('cloud', false)
  await publishAll(lone, 'up', ['old 1', 'old 2'])
  await publishAll(cloud, 'down', ['old'])
  return lone
}

const keptAt = async ({ port }) => (await (await connect(port, persistent('keeper'))).receive())[0].text

describe.skipIf(lacks('nats-server'))('a bridge in a cluster', () => {
  it('runs on one of the nodes that have it, and its commands work on any', async () => {
    const { cloud, up } = await startCloud()
    const { a, b } = await startNodes(['a', 'b', 'c'], { a: bridgeTo(cloud), b: bridgeTo(cloud) })
    await reaches(a, { state: 'connected', node: 'a' })
    await reaches(b, { state: 'standby', node: 'a' })
    await publishAll(b, 'up', ['1'])
    await reaches(a, { sent: 1 })
    await hubctl(['bridges', 'stop', 'cloud', '--node', 'b'])
    await publishAll(b, 'up', ['2'])
    await reaches(a, { state: 'stopped', backlog: 1 })
    const { stdout } = await hubctl(['bridges', 'list', '--json', '--node', 'c'])
    expect(JSON.parse(stdout)).toMatchObject([{ state: 'stopped', node: 'a', backlog: 1, deadLetters: 0 }])
    await hubctl(['bridges', 'start', 'cloud', '--node', 'c'])
    await hears(up, ['1', '2'])
    expect([up.messages.length, bridgeIdsAt(cloud).length]).toEqual([2, 1])
  })

  it.each(['SIGTERM', 'SIGKILL'])('fails over after %s, with its backlog and its id', async (signal) => {
    const { cloud, up } = await startCloud()
    const nats = await startNats()
    const first = await startServe(nodeConfig(nats, 'first', bridgeTo(cloud)))
    await eventually(() => expect(bridgeIdsAt(cloud)).toHaveLength(1))
    const plain = await startHub(nodeConfig(nats, 'plain'))
    const spare = await startHub(nodeConfig(nats, 'spare', bridgeTo(cloud)))
    const down = await subscribed(plain, 'listener', 'down')
    await hubctl(['bridges', 'stop', 'cloud', '--node', 'first'])
    await publishAll(plain, 'up', ['before'])
    first.child.kill(signal)
    await first.done
    await publishAll(plain, 'up', ['meanwhile'])
    await publishAll(cloud, 'down', ['meanwhile'])
    await hears(up, ['before', 'meanwhile'])
    await hears(down, ['meanwhile'])
    expect(bridgeIdsAt(cloud)).toEqual([statusOf(spare).remoteClientId])
  })

  it('leaves a node that is cut off, which closes its link first', async () => {
    const { cloud, up } = await startCloud()
    const nats = await startNats()
    const cable = await startCable(nats)
    const a = await startHub(nodeConfig(cable, 'a', bridgeTo(cloud)))
    const b = await startHub(nodeConfig(nats, 'b', bridgeTo(cloud)))
    await reaches(a, { state: 'connected' })
    cable.cut()
    await publishAll(b, 'up', ['1'])
    await hears(up, ['1'])
    expect(statusOf(a)).toMatchObject({ state: 'down', connects: 1, problem: expect.stringContaining('lost touch') })
    expect(cloud.broker.counters.endings['taken-over']).toBe(0)
    cable.mend()
    await reaches(a, { state: 'standby', node: 'b' })
    expect(a.hub.monitor.alarms.has('bridge/cloud')).toBe(false)
  })

  it('that was stopped stands by again once its node has been taken over', async () => {
    const { cloud } = await startCloud()
    const { a, b } = await startNodes(['a', 'b'], { all: bridgeTo(cloud) })
    await a.hub.bridges.switch('cloud', false)
    await hubctl(['cluster', 'force-leave', 'a', '--node', 'b'])
    await eventually(() => expect([a, b].map((node) => statusOf(node).state).sort()).toEqual(['connected', 'standby']))
  })

  it('keeps its backlog and its id when NATS comes back empty', async () => {
    const { cloud, up } = await startCloud()
    const { nats, a, b } = await startNodes(['a', 'b'], { all: bridgeTo(cloud) })
    await reaches(a, { state: 'connected' })
    const { remoteClientId } = statusOf(a)
    await a.hub.bridges.switch('cloud', false)
    await publishAll(b, 'up', ['1', '2'])
    await reaches(a, { backlog: 2 })
    const [server] = nats.servers
    await server.kill()
    server.wipe()
    await server.start()
    await eventually(() =>
      expect([a, b].map(({ logged }) => logged.join().split('joined the cluster').length)).toEqual([3, 3]),
    )
    await a.hub.bridges.switch('cloud', true)
    await hears(up, ['1', '2'])
    expect(bridgeIdsAt(cloud)).toEqual([remoteClientId])
  })

  it('is moved by hand, with an alarm while no node has it', async () => {
    const { cloud, up } = await startCloud()
    const { nats, a, b } = await startNodes(['a', 'b'], { a: bridgeTo(cloud) })
    await reaches(a, { state: 'connected' })
    const down = await subscribed(a, 'listener', 'down')
    await a.reload(nodeConfig(nats, 'a'))
    await publishAll(b, 'up', ['1'])
    await publishAll(cloud, 'down', ['1'])
    await eventually(() =>
      expect(a.hub.monitor.alarms.list()).toMatchObject([{ title: 'Bridge cloud is run by no node' }]),
    )
    await b.reload(nodeConfig(nats, 'b', bridgeTo(cloud)))
    await Promise.all([hears(up, ['1']), hears(down, ['1'])])
    await eventually(() => expect([a.hub.monitor.alarms.list(), a.hub.bridges.list()]).toEqual([[], []]))
  })

  it('goes on with the backlog and the id of a broker that joins', async () => {
    const { cloud, up } = await startCloud()
    const lone = await strandedAlone(cloud)
    const { remoteClientId } = statusOf(lone)
    const { nats, a } = await startNodes(['a'])
    const joined = await lone.restart(nodeConfig(nats, 'joined', bridgeTo(cloud)))
    await publishAll(a, 'up', ['new'])
    await hears(up, ['old 1', 'old 2', 'new'])
    expect(await keptAt(a)).toBe('old')
    expect(bridgeIdsAt(cloud)).toEqual([remoteClientId])
    expect(sessionIdsOf(a, joined)).toEqual(['$bridge/cloud', '$bridge/cloud'])
  })

  it('opens no second link for its own session from a backup', async () => {
    const { cloud } = await startCloud()
    const a = await startServe(nodeConfig(await startNats(), 'a', bridgeTo(cloud)))
    const json = async (...args) => JSON.parse((await hubctl([...args, '--config', a.file, '--json'])).stdout)
    await eventually(() => expect(bridgeIdsAt(cloud)).toHaveLength(1))
    const dir = join(tempFolder(), 'backup')
    await json('cluster', 'backup', dir)
    expect(await json('cluster', 'restore', dir)).toMatchObject({ sessions: 1 })
    await eventually(async () => expect(await json('sessions', 'list')).toMatchObject([{ clientId: '$bridge/cloud' }]))
    expect(await json('bridges', 'list')).toMatchObject([{ state: 'connected', connects: 1 }])
    expect(bridgeIdsAt(cloud)).toHaveLength(1)
  })

  it.each([{}, { clientId: 'site' }])(
    'that runs already takes in both backlogs of a broker that joins: %j',
    async (keys) => {
      const { cloud, up } = await startCloud()
      const lone = await strandedAlone(cloud, keys)
      const { nats, a } = await startNodes(['a'])
      await (await connect(a.port, persistent('watcher'))).subscribe('down', 1)
      await a.reload(nodeConfig(nats, 'a', bridgeTo(cloud, keys)))
      const joined = await lone.restart(nodeConfig(nats, 'joined', bridgeTo(cloud, keys)))
      await hears(up, ['old 1', 'old 2'])
      expect((await (await connect(a.port, persistent('watcher'))).receive())[0].text).toBe('old')
      await eventually(() => expect(sessionIdsOf(a, joined)).toEqual(['$bridge/cloud', '$bridge/cloud']))
      expect(bridgeIdsAt(cloud)).toEqual([statusOf(a).remoteClientId])
    },
  )
})
