import { describe, expect, it } from 'vitest'
import { hashPassword } from '../../../src/auth/password.js'
import { apiOf } from '../../support/api.js'
import { hubctl } from '../../support/cli.js'
import { connectClient, eventually, startHub, startServe } from '../../support/hub.js'
import { freePorts, nodeConfig } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { openTop } from '../../ui/top/support.js'
import { startNodes, subscribeAndLeave, subscribed } from '../support/nodes.js'

const json = async (...args) => JSON.parse((await hubctl([...args, '--json'])).stdout)
const placed = (rows) => rows.map(({ clientId, node }) => `${clientId}@${node}`)

describe.skipIf(lacks('nats-server'))('commands in a cluster', () => {
  it('shows nodes and routes, and forces a node to leave', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    await subscribeAndLeave(b, 'away', 't/#')
    await subscribed(a, 'near', 't/#')
    expect((await hubctl(['cluster', 'status'])).stderr).toContain('Pick one with --node NAME')
    expect((await hubctl(['cluster', 'status', '--node', 'b'])).stdout).toMatch(/a +running.*\nb \(this one\) +running/)
    expect(await json('cluster', 'routes', '--node', 'a')).toEqual([{ filter: 't/#', nodes: { a: 1, b: 1 } }])
    expect(await json('cluster', 'force-leave', 'b', '--node', 'a')).toEqual({ node: 'b', takenOverBy: 'a' })
    await eventually(() => expect(a.broker.sessions.get('away')?.subscriptions.size).toBe(1))
  })

  it('passes any operation on to a named node, for callers with a token', async () => {
    const tokens = [await hashPassword('open-sesame', 'sha256')]
    const { a } = await startNodes(['a', 'b'], { a: { api: { listen: 'http://127.0.0.1:0', tokens } } })
    const { url } = a.hub.api
    const get = (path) => fetch(url + path, { headers: { authorization: 'Bearer open-sesame' } })
    expect(await (await get('/v1/config?node=b')).json()).toMatchObject({ name: 'b' })
    expect(await (await get('/metrics?node=b')).text()).toMatch(/^# HELP/)
    expect((await get('/v1/status?node=z')).status).toBe(404)
    expect((await fetch(`${url}/health?node=b`)).status).toBe(401)
    const remote = await hubctl(['status', '--hub', url, '--node', 'b'], { env: { HUBCTL_TOKEN: 'open-sesame' } })
    expect(remote.stdout).toContain('running as b')

    const payload = 'x'.repeat(3_000_000)
    const viaA = apiOf(a).at('b')
    await viaA.call('publish', { topic: 'big', payload, retain: true })
    expect((await viaA.all('retained.export', {})).map((row) => row.payload.length)).toEqual([payload.length])
  })

  it('sorts and pages a list across nodes', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    for (const number of [1, 2, 3, 4, 5]) await subscribed(number % 2 ? a : b, `c${number}`, 't')
    const page = await apiOf(b).call('sessions.list', { cluster: true, offset: 1, limit: 3, reverse: true })
    expect(page).toMatchObject({ total: 5, offset: 1, unanswered: [] })
    expect(placed(page.items)).toEqual(['c4@b', 'c3@a', 'c2@b'])
    const list = (what, ...flags) => json(what, 'list', '--cluster', '--node', 'a', ...flags)
    expect(placed(await list('clients', '--limit', '2'))).toEqual(['c1@a', 'c2@b'])
    expect(placed(await list('subscriptions', '--client', 'c4'))).toEqual(['c4@b'])
    expect((await hubctl(['clients', 'list', '--cluster', '--node', 'a'])).stdout).toMatch(/^NODE +CLIENT.*\na +c1/)
    b.hub.monitor.alarms.raise('hot', { severity: 'warning', title: 'hot', summary: 'It is hot' })
    expect(await json('alarms', '--cluster', '--node', 'a')).toContainEqual(
      expect.objectContaining({ id: 'hot', node: 'b' }),
    )
  })

  it('refuses --cluster on a broker that is in none', async () => {
    await startHub()
    expect((await hubctl(['clients', 'list', '--cluster'])).stderr).toContain('not in a cluster')
  })

  it('finds the node that has a client', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    const api = apiOf(a)
    await subscribed(b, 'far', 'old', { clean: false })
    const far = { clientId: 'far' }
    await api.call('subscriptions.add', { ...far, filter: 'new' })
    await api.call('subscriptions.remove', { ...far, filter: 'old' })
    expect(await api.call('clients.show', far)).toMatchObject({ node: 'b', subscriptions: [{ filter: 'new' }] })
    expect(await api.all('subscriptions.list', far)).toMatchObject([{ filter: 'new' }])
    expect(await api.call('clients.kick', far)).toMatchObject({ sessionKept: true })
    await api.call('sessions.delete', far)
    expect(b.broker.sessions.size).toBe(0)
    await expect(api.call('sessions.show', far)).rejects.toThrow(/no session far.*an operator kicked it/)
  })

  it('names a node that does not answer, and lists the rest', async () => {
    const { nats, a } = await startNodes(['a'])
    const b = await startServe(nodeConfig(nats, 'b'))
    await subscribed(a, 'near', 't')
    b.child.kill('SIGSTOP')
    const [list, lost] = await Promise.all([
      hubctl(['clients', 'list', '--cluster', '--json', '--node', 'a']),
      apiOf(a)
        .call('clients.show', { clientId: 'far' })
        .catch((error) => error),
    ])
    expect(placed(JSON.parse(list.stdout))).toEqual(['near@a'])
    expect(list.stderr).toContain('No answer from node b')
    expect(list.code).toBe(1)
    expect(lost).toMatchObject({ status: 504, message: 'No answer from node b, so far may be there' })
  })

  it('gives no empty list as the whole answer on a node that has not joined', async () => {
    const [port] = await freePorts(1)
    await startHub(nodeConfig({ urls: [`nats://127.0.0.1:${port}`] }, 'a'))
    const commands = [
      'sessions list --cluster',
      'sessions show s',
      'retained list',
      'retained export',
      'cluster routes',
    ]
    for (const command of commands) {
      const { code, stdout, stderr } = await hubctl([...command.split(' '), '--node', 'a'])
      expect({ command, code, stdout }).toEqual({ command, code: 1, stdout: '' })
      expect(stderr).toContain('This node is cut off')
      expect(stderr).not.toContain('found')
    }
  })

  it('finds a client id that two nodes fight over', async () => {
    const { a, b, c } = await startNodes(['a', 'b', 'c'])
    for (const { url } of [a, b, a, b, a]) await connectClient(url, { clientId: 'twin' })
    const fights = async (node, cluster) =>
      (await apiOf(node).call('doctor', { cluster })).filter(({ code }) => code === 'duplicate-client-id')
    expect(await fights(a, false)).toMatchObject([{ count: 2 }])
    expect(await fights(c, true)).toMatchObject([{ count: 4, nodes: ['a', 'b'] }])
  })

  it('keeps the retained $SYS/brokers up to date while nobody subscribes', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    await eventually(async () => {
      const kept = await apiOf(a).call('retained.show', { topic: '$SYS/brokers' })
      expect(kept.payload).toBe('a,b')
    })
    const reader = await subscribed(a, 'reader', '$SYS/brokers')
    await b.hub.stop()
    await eventually(() => expect(reader.messages.at(-1).payload).toBe('a'))
  })

  it('takes top from node to node, and to the whole cluster', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    await Promise.all([subscribed(a, 'near', 't'), subscribed(b, 'far', 't')])
    b.hub.monitor.alarms.raise('hot', { severity: 'warning', title: 'hot', summary: 'It is hot' })
    const top = await openTop(a, { columns: 100, rows: 30 })
    await top.sees('hubctl a', 'a (this)', 'near')
    top.press('n')
    expect(await top.sees('hubctl b', 'b (this)', 'far')).not.toContain('near')
    top.press('n')
    await top.sees('cluster test, from a', '2 clients', 'near on a', 'far on b', 'b: It is hot')
  })
})
