import { join } from 'node:path'
import { describe, expect, it } from 'vitest'
import { codeOf, loginOf, roles } from '../../registry/support.js'
import { apiOf } from '../../support/api.js'
import { hubctl, tempFolder } from '../../support/cli.js'
import { eventually, startHub, startServe } from '../../support/hub.js'
import { nodeConfig, startNats, wipe } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { connect, persistent, texts } from '../../support/raw-client.js'
import { startNodes } from '../support/nodes.js'

const add = async (node, username) => loginOf(await apiOf(node).call('users.add', { username, role: 'operator' }))
const namesAt = async (node) => (await apiOf(node).all('users.list', {})).map(({ username }) => username)
const startTwo = () => startNodes(['a', 'b'], { all: { roles } })

describe.skipIf(lacks('nats-server'))('users and bans in a cluster', () => {
  it('hold on every node as soon as the change returns', async () => {
    const { a, b } = await startTwo()
    const login = await add(a, 'ann')
    expect(await codeOf(b)).toBe(0x87)
    const client = await connect(b.port, persistent('c', login))
    await client.subscribe('t')
    await (await connect(a.port, login)).publish('t', 'across')
    expect(texts(await client.receive())).toEqual(['across'])
    await apiOf(a).call('bans.add', { client: 'c' })
    expect(await codeOf(b, { clientId: 'c', ...login })).toBe(0x8a)
    await client.closed()
    expect(await apiOf(a).call('sessions.delete-of-user', { username: 'ann' })).toMatchObject({ deleted: 2 })
    await apiOf(b).call('users.remove', { username: 'ann' })
    expect(await codeOf(a, login)).toBe(0x86)
  })

  it('give a name to only one of two nodes that add it at once', async () => {
    const { a, b } = await startTwo()
    const results = await Promise.allSettled([add(a, 'ann'), add(b, 'ann')])
    const logins = results.flatMap(({ value }) => value ?? [])
    expect(logins).toHaveLength(1)
    expect([await codeOf(a, logins[0]), await codeOf(b, logins[0])]).toEqual([0, 0])
  })

  it('reach a node that was away, which brings no removed user back, and come with a broker that joins', async () => {
    const { nats, a, b } = await startTwo()
    await add(a, 'leaver')
    await b.hub.stop()
    await apiOf(a).call('users.remove', { username: 'leaver' })
    await add(a, 'newcomer')
    await a.hub.stop()
    const back = await b.restart()
    expect(await namesAt(back)).toEqual(['newcomer'])
    const lone = await startHub({ roles })
    const login = await add(lone, 'local')
    expect(await namesAt(await lone.restart(nodeConfig(nats, 'c', { roles })))).toEqual(['local', 'newcomer'])
    await eventually(async () => expect(await codeOf(back, login)).toBe(0))
  })

  it('hold while NATS is away, and are put back when it has lost them', async () => {
    const { nats, a } = await startNodes(['a'], { all: { roles } })
    const login = await add(a, 'ann')
    await wipe(nats)
    expect(a.hub.access.registry.user('ann')).toBeDefined()
    const fresh = await startHub(nodeConfig(nats, 'b', { roles }))
    await eventually(async () => expect(await codeOf(fresh, login)).toBe(0), 40_000)
  })

  it('are put back when their stream alone loses its end', async () => {
    const { nats, a } = await startNodes(['a'], { all: { roles } })
    await add(a, 'ann')
    const login = await add(a, 'bob')
    const { bus, signal } = a.hub.cluster.incarnation.member
    await bus.remove('registry', (await bus.last('registry', '*', signal)).seq)
    const fresh = await startHub(nodeConfig(nats, 'b', { roles }))
    await eventually(async () => expect(await codeOf(fresh, login)).toBe(0))
  })

  it('are in a backup, and stay with a node that leaves', async () => {
    const { a } = await startNodes(['a'], { all: { roles } })
    const login = await add(a, 'ann')
    await apiOf(a).call('bans.add', { client: 'bad' })
    const expectKept = async (node) =>
      expect([
        await codeOf(node, login),
        await codeOf(node, { ...login, clientId: 'bad' }),
        await codeOf(node),
      ]).toEqual([0, 0x8a, 0x87])
    const dir = join(tempFolder(), 'backup')
    expect(await hubctl(['cluster', 'backup', dir, '--node', 'a'])).toMatchObject({ code: 0 })
    const fresh = await startServe(nodeConfig(await startNats(), 'c', { roles }))
    expect(await hubctl(['cluster', 'restore', dir, '--config', fresh.file])).toMatchObject({ code: 0 })
    await eventually(() => expectKept(fresh))
    await apiOf(a).call('cluster.leave', {})
    await expectKept(await a.restart({ roles }))
  })
})
