import { describe, expect, it } from 'vitest'
import { apiOf } from '../../support/api.js'
import { eventually, startHub } from '../../support/hub.js'
import { NATS_SERVERS, nodeConfig, startNats } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { startNodes } from '../support/nodes.js'

const user = (username, permit, password = username) => ({
  username,
  password,
  permissions: [{ action: 'sub', permit }],
})
const route = { source: { topic: 'a' }, target: { topic: 'b' } }
const findingsOf = async (node, wanted) =>
  (await apiOf(node).call('doctor', { cluster: true })).filter(({ code }) => code === wanted)

describe.skipIf(lacks('nats-server'))('doctor --cluster', () => {
  it('finds users and routes that differ between nodes, until a reload makes them agree', async () => {
    const config = {
      principals: [user('ann', ['x', 'y']), user('bob', ['x']), user('cy', ['x']), user('di', ['x'])],
      subscriptions: [route],
    }
    const principals = [user('di', ['x'], 'other'), user('bob', ['#']), user('ann', ['y', 'x'])]
    const { a, b } = await startNodes(['a', 'b'], { a: config, b: { principals } })
    expect(await findingsOf(a, 'config-drift')).toMatchObject([
      { summary: 'The nodes differ on user bob', evidence: ['permits: one way on a; another on b'] },
      { summary: 'Not every node has user cy', evidence: ['missing on node: b'] },
      { summary: 'The nodes differ on user di' },
      { summary: 'Not every node has route a -> b' },
    ])
    await b.reload(config)
    expect(await findingsOf(a, 'config-drift')).toEqual([])
  })

  it('finds a bridge whose rules differ, but not one that only some nodes have', async () => {
    const { url } = await startHub({ name: 'far' })
    const bridge = (name, topic) => ({ name, url, out: [{ topic }] })
    const { a } = await startNodes(['a', 'b'], {
      a: { bridges: [bridge('up', 'x'), bridge('own', 'z')] },
      b: { bridges: [bridge('up', 'y')] },
    })
    expect(await findingsOf(a, 'config-drift')).toMatchObject([{ summary: 'The nodes differ on bridge up' }])
  })

  it.each(NATS_SERVERS)('finds an old NATS, and a server that is down (%s)', { timeout: 90_000 }, async (program) => {
    const nats = await startNats(3, [], program)
    const node = await startHub(nodeConfig(nats, 'a'))
    const summaries = async () => (await findingsOf(node, 'nats-unsafe')).map(({ summary }) => summary)
    const [, version] = nats.servers[0].run.output.stderr.match(/Version: +(\S+)/)
    const ofVersion = version.startsWith('2.9.') ? [`NATS ${version} can lose what it has acknowledged`] : []
    await eventually(() => expect(node.hub.cluster.cutOff).toBeUndefined())
    await eventually(async () => expect(await summaries()).toEqual(ofVersion))
    await nats.servers[2].kill()
    await eventually(
      async () => expect(await summaries()).toEqual([expect.stringContaining('too few healthy'), ...ofVersion]),
      60_000,
    )
  })
})
