import { cpSync, rmSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { apiOf } from '../support/api.js'
import { hubctl, tempFolder } from '../support/cli.js'
import { eventually } from '../support/hub.js'
import { NATS_SERVERS, startNats, wipe } from '../support/nats.js'
import { lacks } from '../support/programs.js'
import { attempt, connect, numbers, persistent, texts } from '../support/raw-client.js'
import {
  expectBacklog,
  expectThreeReplicas,
  isMissing,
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
} from './support/backlog.js'

/** Returns a function that restores the server to its current data. */
function backUp({ servers: [server] }) {
  const backup = tempFolder()
  server.signal('SIGSTOP')
  cpSync(server.store, backup, { recursive: true })
  server.signal('SIGCONT')
  return async () => {
    await server.kill()
    server.wipe()
    cpSync(backup, server.store, { recursive: true })
    await server.start()
  }
}

/** Removes the first message of a node's log. */
async function cutStart(nats, { hub }) {
  const { streams } = await managerOf(nats)
  const query = { seq: 1, next_by_subj: `hubctl.test.stores.${hub.cluster.incarnation.member.store}` }
  await streams.deleteMessage('hubctl-test-stores', (await streams.getMessage('hubctl-test-stores', query)).seq)
}

describe.skipIf(lacks('nats-server')).each(NATS_SERVERS)('repair, with %s', { timeout: 180_000 }, (program) => {
  const startServers = (count = 1) => startNats(count, [], program)

  describe.each(['empty', 'with older data'])('when NATS comes back %s', (how) => {
    test.each(['running', 'stopped'])('nodes that were %s put everything back', async (when) => {
      const nats = await startServers()
      let [a, b] = [await join(nats, 'a'), await join(nats, 'b')]
      await leaveSession(a)
      await leaveSession(b, 'ended')
      await publishAll(b, numbers(10))
      await retain(b, { changed: 'old', deleted: 'old', kept: 'old' })
      const lose = how === 'empty' ? () => wipe(nats) : backUp(nats)
      await expectBacklog(b, numbers(10))
      await (await connect(a.port, { clientId: 'ended' })).disconnect()
      await publishAll(a, numbers(20))
      await retain(a, { changed: 'new', deleted: '', added: 'new' })

      if (when === 'stopped') for (const { hub } of [a, b]) await hub.stop()
      await lose()
      if (when === 'stopped') [a, b] = await Promise.all([join(nats, 'a', a.folder), join(nats, 'b', b.folder)])
      else await eventually(() => expect([a, b].map(joinCount)).toEqual([2, 2]), REJOIN_MS)
      await expectBacklog(a, numbers(20))
      expect((await connect(b.port, persistent('ended'))).connack.sessionPresent).toBe(false)
      const c = await join(nats, 'c')
      for (const node of [a, b, c])
        await eventually(() => expect(retained(node)).toEqual({ changed: 'new', kept: 'old', added: 'new' }))
      expect([a, b].map((node) => losses(node).length > 0)).toEqual([true, true])
      await settled(a, 3)
    })
  })

  test('a copy that was taken over brings nothing back, although its node returns first', async () => {
    const nats = await startServers()
    const [a, b] = [await join(nats, 'a'), await join(nats, 'b')]
    await leaveSession(a)
    await leaveSession(a, 'ended')
    await publishAll(a, ['delivered'])
    await retain(a, { deleted: 'old' })
    await a.hub.stop()
    await expectBacklog(b, ['delivered'])
    await (await connect(b.port, { clientId: 'ended' })).disconnect()
    await publishAll(b, ['before'])
    await retain(b, { deleted: '' })
    await settled(b, 1)
    await b.hub.stop()
    await wipe(nats)

    const first = await join(nats, 'a', a.folder)
    await eventually(() => expect(isMissing(first)).toBe(true))
    await publishAll(first, ['meanwhile'])
    const second = await join(nats, 'b', b.folder)
    await settled(first, 2)
    await expectBacklog(second, ['before', 'meanwhile'])
    expect((await connect(first.port, persistent('ended'))).connack.sessionPresent).toBe(false)
    expect([isMissing(first), retained(first)]).toEqual([false, {}])
  })

  test('a node that returns alone serves its own sessions, and keeps the messages of the others', async () => {
    const nats = await startServers()
    const [a, b] = [await join(nats, 'a'), await join(nats, 'b')]
    await leaveSession(a)
    await leaveSession(b, 'other')
    await publishAll(a, ['before'])
    await nats.servers[0].kill()
    await Promise.all([a.hub.stop(), b.hub.stop()])
    await wipe(nats)

    const first = await join(nats, 'a', a.folder)
    const missingRows = async () =>
      (await apiOf(first).call('cluster.status', {})).nodes.filter(({ state }) => state === 'missing')
    await eventually(async () => expect(await missingRows()).toHaveLength(2), REJOIN_MS)
    const api = apiOf(first)
    const answers = [
      api.all('sessions.list', { cluster: true }),
      api.all('retained.list', {}),
      api.all('cluster.backup', {}),
    ]
    await Promise.all(answers.map((answer) => expect(answer).rejects.toThrow('No answer from node b, so')))
    const { stdout } = await hubctl(['cluster', 'status', '--node', 'a'])
    expect(stdout).toMatch(/a is running. Its missing row.*NATS lost the store of b/s)
    expect(losses(first)[0].deadLetters.detail).toMatch(/NATS lost data.*restored it.*may still be missing/)
    await publishAll(first, ['meanwhile'])
    await expectBacklog(first, ['before', 'meanwhile'])
    expect((await attempt(first.port, persistent('other'))).connack.reasonCode).toBe(0x88)
    await join(nats, 'b', b.folder)
    await settled(first, 2)
    await expectBacklog(first, ['before', 'meanwhile', 'end'], 'other')
  })

  test('force-leave stops the wait for a node, whose copy is still put back if it returns', async () => {
    const nats = await startServers()
    const [a, b] = [await join(nats, 'a'), await join(nats, 'b')]
    await leaveSession(b)
    await publishAll(b, ['before'])
    await publishAll(a, ['from a'])
    await eventually(() => expect(b.broker.sessions.get('device').deliveryQueue.queued.length).toBe(2))
    await eventually(() => expect(a.hub.cluster.incarnation.member.mirrors.hasPending).toBe(false))
    await Promise.all([a.broker.saved(), b.broker.saved()])
    await nats.servers[0].kill()
    await b.hub.stop()
    await wipe(nats)
    await eventually(() => expect([joinCount(a), isMissing(a)]).toEqual([2, true]), REJOIN_MS)
    await publishAll(a, ['meanwhile'])
    await a.hub.cluster.incarnation.failureDetector.force('b')
    await settled(a, 1)
    const device = await connect(a.port, persistent('device'))
    expect(device.connack).toMatchObject({
      reasonCode: 0,
      sessionPresent: false,
    })
    expect(losses(a).map(({ deadLetters }) => deadLetters.detail)).toContainEqual(expect.stringContaining('forced'))
    await eventually(() => expect([isMissing(a), a.broker.deadLetters.count]).toEqual([false, 1]))

    await join(nats, 'b', b.folder)
    expect(texts(await device.receive(2))).toEqual(['before', 'from a'])
  })

  test('a copy completes a session that was taken over from older data', async () => {
    const nats = await startServers()
    const a = await join(nats, 'a')
    await leaveSession(a)
    await publishAll(a, ['1', '2'])
    const goBack = backUp(nats)
    await publishAll(a, ['3', '4'])
    await a.hub.stop()
    await goBack()
    const b = await join(nats, 'b')
    await settled(b, 1)
    await join(nats, 'a', a.folder)
    await eventually(() => expect(b.broker.sessions.get('device').deliveryQueue.queued.length).toBe(4), REJOIN_MS)
    await expectBacklog(b, ['1', '2', '3', '4'])
  })

  test('a log whose start is missing is not taken over, but put back by its node', async () => {
    const nats = await startServers()
    const [a, b] = [await join(nats, 'a'), await join(nats, 'b')]
    await leaveSession(a)
    await publishAll(b, ['before'])
    await cutStart(nats, a)
    await a.hub.stop()
    await eventually(() => expect([isMissing(b), losses(b).length]).toEqual([true, 1]))
    await publishAll(b, ['meanwhile'])
    await join(nats, 'a', a.folder)
    await settled(b, 2)
    await expectBacklog(b, ['before', 'meanwhile'])
    expect(isMissing(b)).toBe(false)
  })

  test('a running node writes again what a replayed purge has dropped', async () => {
    const nats = await startServers()
    const a = await join(nats, 'a')
    await leaveSession(a)
    await publishAll(a, ['before'])
    await retain(a, { kept: 'yes' })
    await cutStart(nats, a)
    await eventually(() => expect(losses(a)).toHaveLength(1), REJOIN_MS)
    await (await managerOf(nats)).streams.purge('hubctl-test-retained')
    await eventually(() => expect(joinCount(a)).toBe(2), REJOIN_MS)
    await settled(a, 1)
    await a.hub.stop()
    rmSync(a.folder, { recursive: true })
    const b = await join(nats, 'b')
    await expectBacklog(b, ['before'])
    expect(retained(b)).toEqual({ kept: 'yes' })
  })

  test('three servers that are killed in turn after a takeover lose nothing, and are repaired with three replicas', async () => {
    const nats = await startServers(3)
    const [a, b] = [await join(nats, 'a'), await join(nats, 'b')]
    await leaveSession(a)
    await publishAll(a, numbers(100))
    await b.hub.stop()
    await settled(a, 1)
    for (const server of nats.servers) {
      await server.kill()
      await server.start()
      await expectThreeReplicas(nats)
    }
    await eventually(() => expect(a.hub.cluster.cutOff).toBeUndefined(), REJOIN_MS)
    await a.hub.stop()
    // The node has a new data folder, so everything must come from NATS.
    const c = await join(nats, 'c')
    await settled(c, 1)
    expect([c.broker.sessions.get('device').deliveryQueue.queued.length, losses(c)]).toEqual([100, []])

    await wipe(nats)
    await eventually(() => expect(joinCount(c)).toBe(2), REJOIN_MS)
    await expectBacklog(c, numbers(100))
    await expectThreeReplicas(nats)
  })
})
