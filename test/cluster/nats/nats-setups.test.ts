import { execFileSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { Bus } from '../../../src/cluster/nats/bus.js'
import { NatsClient } from '../../../src/cluster/nats/nats-client.js'
import { setUpStream } from '../../../src/cluster/nats/streams.js'
import { SYSTEM_CLOCK } from '../../../src/cluster/platform/clock.js'
import { createAuthority } from '../../support/certificates.js'
import { tempFolder } from '../../support/cli.js'
import { eventually, startHub } from '../../support/hub.js'
import { freePorts, NATS_SERVERS, nodeConfig, startAsNewGroup, startNats } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { connect, numbers, texts } from '../../support/raw-client.js'
import {
  expectBacklog,
  expectThreeReplicas,
  join,
  joinCount,
  leaveSession,
  losses,
  managerOf,
  publishAll,
  REJOIN_MS,
  retain,
  retained,
  settled,
} from '../support/backlog.js'

const LOGIN = { username: 'u', password: 'p' }
const userWith = (publish, subscribe) =>
  `authorization { users: [{user: u, password: p, permissions: ${JSON.stringify({ publish, subscribe })}}] }`

describe.skipIf(lacks('nats-server')).each(NATS_SERVERS)('a cluster on %s', { timeout: 180_000 }, (program) => {
  function startWith(config) {
    const file = `${tempFolder()}/nats.conf`
    writeFileSync(file, config)
    return startNats(1, ['-c', file], program)
  }

  test.each(['running', 'stopped'])('grows from one server to three, with a node that is %s', async (when) => {
    const nats = await startNats(3, [], program)
    const [first] = nats.servers
    for (const server of nats.servers) await server.kill()
    for (const server of nats.servers) server.wipe()
    await first.start({ alone: true })
    let a = await join(nats, 'a')
    await leaveSession(a)
    await publishAll(a, numbers(100))
    await retain(a, { kept: 'yes' })
    if (when === 'stopped') await a.hub.stop()
    await first.kill()
    await startAsNewGroup(nats.servers)
    if (when === 'stopped') a = await join(nats, 'a', a.folder)
    else await eventually(() => expect([joinCount(a) > 1, a.hub.cluster.cutOff]).toEqual([true, undefined]), REJOIN_MS)
    await settled(a, 1)
    await expectThreeReplicas(nats)
    await a.hub.stop()

    // The first server's replicas must match those of the new servers.
    const { streams } = await managerOf(nats)
    for (const { config } of await streams.list().next()) {
      await eventually(async () => {
        const { leader } = (await streams.info(config.name)).cluster
        if (leader && leader !== 'n0') await streams.nc.request(`$JS.API.STREAM.LEADER.STEPDOWN.${config.name}`)
        expect(leader).toBe('n0')
      }, REJOIN_MS)
    }
    const b = await join(nats, 'b')
    await expectBacklog(b, numbers(100))
    expect(retained(b)).toEqual({ kept: 'yes' })
  })

  test('grows from one server to three while three nodes run, which all make the streams again', async () => {
    const nats = await startNats(3, [], program)
    const [first] = nats.servers
    for (const server of nats.servers) await server.kill()
    for (const server of nats.servers) server.wipe()
    await first.start({ alone: true })
    const nodes = [await join(nats, 'a'), await join(nats, 'b'), await join(nats, 'c')]
    await leaveSession(nodes[0])
    await publishAll(nodes[1], numbers(100))
    await first.kill()
    await startAsNewGroup(nats.servers)
    for (const node of nodes)
      await eventually(
        () => expect([joinCount(node) > 1, node.hub.cluster.cutOff]).toEqual([true, undefined]),
        REJOIN_MS,
      )
    for (const node of nodes) await settled(node, 3)
    await expectThreeReplicas(nats)
    await expectBacklog(nodes[2], numbers(100))
  })

  test('nodes that make the streams again together never delete one that another has made', async () => {
    const nats = await startNats(3, [], program)
    const config = { name: 'test', nats: nats.urls }
    const deletedRemade = []
    const setUps = numbers(4).map(async (node) => {
      const client = await NatsClient.connect(config, node)
      onTestFinished(() => client.close())
      const deleteStream = client.deleteStream.bind(client)
      vi.spyOn(client, 'deleteStream').mockImplementation(async (name) => {
        // A slow node must be as harmless as a quick one.
        await sleep(300 * Number(node))
        deletedRemade.push((await client.streamInfo(name))?.remade)
        return deleteStream(name)
      })
      const standalone = { replicas: 1, standalone: true }
      return new Bus(config, client, SYSTEM_CLOCK).createStreams(AbortSignal.timeout(150_000), standalone)
    })
    expect(await Promise.all(setUps)).toEqual(Array(4).fill({ replicas: 3, standalone: false }))
    expect(new Set(deletedRemade)).toEqual(new Set([false]))
  })

  test('gives streams that have one replica two more', async () => {
    const nats = await startNats(3, [], program)
    const a = await join(nats, 'a', undefined, { replicas: 1 })
    await leaveSession(a)
    await publishAll(a, numbers(10))
    await a.hub.stop()
    const b = await join(nats, 'b')
    await expectThreeReplicas(nats)
    await expectBacklog(b, numbers(10))
    expect(losses(b)).toEqual([])
  })

  test('makes streams of one replica that say so, when nodes set them up together', async () => {
    const nats = await startNats(3, [], program)
    const clients = await Promise.all(nats.urls.map((url) => NatsClient.connect({ nats: [url] }, 'a')))
    onTestFinished(() => Promise.all(clients.map((client) => client.close())))
    const asked = new Set()
    for (const client of clients) {
      const addStream = client.addStream.bind(client)
      client.addStream = (settings) => asked.add(settings.replicas) && addStream(settings)
    }
    for (const name of numbers(20).map((number) => `s${number}`)) {
      const setUp = (client) =>
        eventually(() => setUpStream(client, { name, subjects: name, lastOnly: true }, 1), REJOIN_MS)
      // The second time is a node's next check of its streams.
      const layouts = clients.map((client, index) => sleep(index).then(() => setUp(client).then(() => setUp(client))))
      expect(await Promise.all(layouts)).toEqual(clients.map(() => ({ replicas: 1, standalone: false })))
    }
    // NATS 2.10 can take any other request for a repeat of the one that is making the stream, and keep its settings.
    expect([...asked]).toEqual([1])
  })

  test('takes messages and topics over max_payload, also while the server restarts', async () => {
    const nats = await startWith('max_payload: 16384')
    const [a, b] = [await join(nats, 'a'), await join(nats, 'b')]
    const topic = 'long'.repeat(10_000)
    await retain(a, { [topic]: 'yes' })
    await eventually(() => expect(retained(b)).toEqual({ [topic]: 'yes' }))
    await retain(a, { [topic]: '' })
    await eventually(() => expect(retained(b)).toEqual({}))

    const [publisher, subscriber] = [await connect(a.port), await connect(b.port)]
    await subscriber.subscribe('t')
    await nats.servers[0].kill()
    await eventually(() => expect(a.hub.cluster.bus.nats.connection.info).toBeUndefined())
    const payload = 'large'.repeat(40_000)
    const published = publisher.publish('t', payload)
    await nats.servers[0].start()
    await published
    expect(texts(await subscriber.receive())).toEqual([payload])
  })

  test('works on a single server that is a leaf node', async () => {
    const [port] = await freePorts(1)
    await startWith(`jetstream { domain: hub }\nleafnodes { listen: "127.0.0.1:${port}" }`)
    const nats = await startWith(
      `jetstream { domain: edge }\nleafnodes { remotes: [{url: "nats://127.0.0.1:${port}"}] }`,
    )
    const a = await join(nats, 'a')
    await leaveSession(a)
    await publishAll(a, ['kept'])
    await a.hub.stop()
    await expectBacklog(await join(nats, 'b'), ['kept'])
    const { streams } = await managerOf(nats)
    expect((await streams.info('hubctl-test-stores')).config.num_replicas).toBe(1)
  })

  const knowsHandshakeFirst = () => !execFileSync(program, ['-v']).includes('v2.9.')
  test('works with handshake_first, where the server has it', async () => {
    const authority = createAuthority()
    const { cert, key } = authority.server({ names: 'IP:127.0.0.1' })
    const option = knowsHandshakeFirst() ? 'handshake_first: true' : ''
    const nats = await startWith(`tls { cert_file: "${cert}", key_file: "${key}"\n${option} }`)
    const a = await join(nats, 'a', undefined, { certificate: { ca: authority.cert } })
    await leaveSession(a)
    await nats.servers[0].kill()
    await nats.servers[0].start()
    await expectBacklog(a, [])
  })

  test('needs only the documented permissions', async () => {
    const nats = await startWith(userWith(['hubctl.>', '$JS.API.>'], ['hubctl.>', '_INBOX.>']))
    const a = await join(nats, 'a', undefined, LOGIN)
    await leaveSession(a)
    await publishAll(a, ['kept'])
    await expectBacklog(await join(nats, 'b', undefined, LOGIN), ['kept'])
  })

  test.each([
    [
      'max_bytes_required',
      'accounts { A { jetstream { max_bytes_required: true }, users: [{user: u, password: p}] } }',
    ],
    ['$JS.API.>', userWith(['hubctl.>'], ['hubctl.>', '_INBOX.>'])],
    ['_INBOX.>', userWith(['hubctl.>', '$JS.API.>'], ['hubctl.>'])],
  ])('names %s when that keeps it from joining', async (named, config) => {
    const { hub } = await startHub(nodeConfig(await startWith(config), 'a', { cluster: LOGIN }))
    const fixes = () => hub.monitor.alarms.list().map(({ fix }) => fix)
    await eventually(() => expect(fixes()).toEqual([expect.stringContaining(named)]))
  })
})
