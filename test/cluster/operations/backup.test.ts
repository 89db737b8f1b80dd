import { mkdirSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, it } from 'vitest'
import { KIB, numbersOf, padded, park } from '../../broker/support.js'
import { apiOf } from '../../support/api.js'
import { hubctl, tempFolder } from '../../support/cli.js'
import { eventually, startHub, startServe } from '../../support/hub.js'
import { nodeConfig, startNats } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { connect, numbers, persistent, texts } from '../../support/raw-client.js'
import { startNodes } from '../support/nodes.js'

const retain = (node, topic, payload) => apiOf(node).call('publish', { topic, payload, qos: 1, retain: true })
const retainedAt = async (node, topic) => (await apiOf(node).call('retained.show', { topic })).payload
const backlogOf = async ({ port }, clientId, count) => (await connect(port, persistent(clientId))).receive(count)

/** A `serve` process with the session `s`, three messages for it, and a retained message. */
async function startWithData(input) {
  const served = await startServe(input)
  await park(served.port, 's', 't')
  await (await connect(served.port)).publishAll('t', numbers(3))
  await hubctl(['pub', 'kept', 'value', '--retain', '--qos', '1', '--url', served.url])
  return served
}

async function expectData(served) {
  expect(texts(await backlogOf(served, 's', 3))).toEqual(numbers(3))
  expect((await hubctl(['retained', 'show', 'kept', '--config', served.file])).stdout).toContain('value')
}

async function stop({ child, done }) {
  child.kill('SIGTERM')
  await done
}

describe.skipIf(lacks('nats-server'))('backing up a cluster', () => {
  it('restores the sessions of every node, dead letters and retained messages into an empty cluster', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    await park(b.port, 'old', 't', { version: 4 })
    await (await connect(a.port)).publishAll('t', ['letter'])
    await eventually(() => expect(b.broker.sessions.get('old').deliveryQueue.queued.length).toBe(1))
    await b.broker.turn.run(() => b.broker.sessions.end(b.broker.sessions.get('old'), 'expired'))
    await park(a.port, 'offline', 't')
    const slow = await connect(b.port, persistent('online', { properties: { receiveMaximum: 5 } }))
    await slow.subscribe('t', 1)
    await (await connect(a.port)).publishAll('t', padded(60, 10 * KIB))
    await retain(b, 'kept', 'value')

    const dir = join(tempFolder(), 'backup')
    const refused = await hubctl(['store', 'backup', dir, '--node', 'a'])
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('cluster backup') })
    const checked = JSON.parse((await hubctl(['store', 'check', '--node', 'a', '--json'])).stdout)
    expect(checked.copies.some(({ tables }) => tables.bodies.bytes > 600 * KIB)).toBe(true)
    const backedUp = await hubctl(['cluster', 'backup', dir, '--node', 'a', '--json'])
    expect(JSON.parse(backedUp.stdout)).toMatchObject({ sessions: 2, retained: 1 })

    const fresh = await startServe(nodeConfig(await startNats(), 'c'))
    const restore = () => hubctl(['cluster', 'restore', dir, '--config', fresh.file])
    expect(await restore()).toMatchObject({ code: 0, stderr: '', stdout: expect.not.stringContaining('dead-letters') })
    for (const id of ['offline', 'online']) expect(numbersOf(await backlogOf(fresh, id, 60))).toEqual(numbers(60))
    expect((await hubctl(['retained', 'show', 'kept', '--node', 'c'])).stdout).toContain('value')
    const letters = JSON.parse((await hubctl(['dead-letters', 'list', '--json', '--node', 'c'])).stdout)
    expect(letters).toMatchObject([{ clientId: 'old', payload: 'letter' }])
    expect((await restore()).stdout).toContain('already had 2 of the client ids')
  })

  it('misses no session that moves meanwhile, and a broker can run on the backup alone', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    const ids = numbers(6)
    for (const id of ids) await park(a.port, id, 't')
    await (await connect(a.port)).publishAll('t', numbers(20))
    let moving = true
    const moves = ids.map(async (id) => {
      for (let turn = 0; moving; turn++)
        await [b, a][turn % 2].hub.cluster.incarnation.member.handoverTarget.take(id, undefined, () => {})
    })
    const folder = tempFolder()
    const backedUp = await hubctl(['cluster', 'backup', join(folder, 'data'), '--node', 'a'])
    moving = false
    await Promise.all(moves)
    expect(backedUp).toMatchObject({ code: 0, stderr: '' })
    const alone = await startHub({}, { folder })
    for (const id of ids) expect(texts(await backlogOf(alone, id, 20))).toEqual(numbers(20))
    expect(alone.broker.backlog.slots.count).toBeLessThanOrEqual(120)
  })

  it('fails while a node does not answer, and leaves no folder that looks like a backup', async () => {
    const { nats } = await startNodes(['a'])
    const b = await startWithData(nodeConfig(nats, 'b'))
    b.child.kill('SIGSTOP')
    const dir = join(tempFolder(), 'backup')
    const failed = await hubctl(['cluster', 'backup', dir, '--node', 'a'])
    expect(failed).toMatchObject({ code: 1, stderr: expect.stringContaining('No answer from node b') })
    expect(readdirSync(dir)).toEqual(['backup-unfinished'])
  })
})

describe.skipIf(lacks('nats-server'))('joining and leaving', () => {
  it("keeps a joining broker's retained message as a dead letter if the cluster has the topic", async () => {
    const { nats, a } = await startNodes(['a'])
    const alone = await startHub({ name: 'b' })
    for (const topic of ['same', 'taken', 'deleted']) await retain(a, topic, 'theirs')
    await apiOf(a).call('retained.delete', { filter: 'deleted' })
    for (const [topic, payload] of Object.entries({ same: 'theirs', taken: 'ours', deleted: 'ours' }))
      await retain(alone, topic, payload)
    const b = await alone.restart(nodeConfig(nats, 'b'))
    expect([await retainedAt(b, 'taken'), await retainedAt(b, 'deleted')]).toEqual(['theirs', 'ours'])
    const letters = await apiOf(a).all('dead-letters.list', {})
    expect(letters).toMatchObject([{ topic: 'taken', payload: 'ours', retain: true, reason: 'retained-collision' }])
    expect(b.logged.join('')).toMatch(/kept as dead letters.*retained-collision/)
    expect(await apiOf(a).call('dead-letters.delete', { client: '$retained' })).toMatchObject({ deleted: 1 })
  })

  it('refuses to start a node without its cluster key until it has left, and then has the data', async () => {
    const config = nodeConfig(await startNats(), 'a')
    const node = await startWithData(config)
    await stop(node)
    node.writeConfig({ name: 'a' })
    const refused = await hubctl(['serve', '--config', node.file])
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('cluster leave') })
    node.writeConfig(config)
    expect(await hubctl(['cluster', 'leave', '--config', node.file])).toMatchObject({ code: 0, stderr: '' })
    await expectData(await startServe({ name: 'a' }, { folder: node.folder }))
  })

  it('refuses the emptied folder of an older version, but not one whose broker has run alone since', async () => {
    const alone = await startHub()
    mkdirSync(join(alone.folder, 'data/cluster'))
    await expect(alone.restart()).rejects.toThrow('belongs to a node of a cluster')
    const used = await startHub()
    await park(used.port, 's', 't')
    mkdirSync(join(used.folder, 'data/cluster'))
    expect((await used.restart()).broker.sessions.size).toBe(1)
  })

  it('gets the data back out of a cluster whose name was a typo', async () => {
    const nats = await startNats()
    const alone = await startWithData({ name: 'a' })
    const { folder, file } = alone
    await stop(alone)
    await stop(await startServe(nodeConfig(nats, 'a', { cluster: { name: 'tset' } }), { folder }))
    alone.writeConfig(nodeConfig(nats, 'a'))
    expect(await hubctl(['serve', '--config', file])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('tset'),
    })
    expect((await hubctl(['cluster', 'leave', '--config', file])).code).toBe(0)
    await expectData(await startServe(nodeConfig(nats, 'a'), { folder }))
  })

  it('removes a stopped node, and leaves the running nodes their data', async () => {
    const nats = await startNats()
    const leaves = await startWithData(nodeConfig(nats, 'b'))
    await stop(leaves)
    const stays = await startServe(nodeConfig(nats, 'a'))
    const left = await hubctl(['cluster', 'leave', '--config', leaves.file, '--json'])
    expect(JSON.parse(left.stdout)).toMatchObject({ node: 'b', remaining: ['a'] })
    await expectData(stays)
  })

  it('leaves the sessions of a running node to the others, and stops it', async () => {
    const nats = await startNats()
    const stays = await startServe(nodeConfig(nats, 'a'))
    const leaves = await startWithData(nodeConfig(nats, 'b'))
    const left = await hubctl(['cluster', 'leave', '--node', 'b', '--json'])
    expect(JSON.parse(left.stdout)).toEqual({ cluster: 'test', node: 'b', remaining: ['a'], sessions: 1 })
    expect((await leaves.done).code).toBe(0)
    await expectData(stays)
    await startServe({ name: 'b' }, { folder: leaves.folder })
  })
})
