import { describe, expect, it } from 'vitest'
import { park } from '../../broker/support.js'
import { apiOf } from '../../support/api.js'
import { eventually, startHub } from '../../support/hub.js'
import { nodeConfig } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { connect, numbers, persistent, texts } from '../../support/raw-client.js'
import { startNodes } from '../support/nodes.js'

const permissions = ['pub', 'sub'].map((action) => ({ action, permit: ['#'] }))
const usersOf = (...names) => ({ principals: names.map((username) => ({ username, password: username, permissions })) })
const login = (username) => ({ username, password: username })
const payloadsAt = async (node) => (await apiOf(node).all('dead-letters.list', {})).map(({ payload }) => payload)

describe.skipIf(lacks('nats-server'))('dead letters in a cluster', () => {
  it('keeps the messages of a user that a node lacks, even if that node dies, and collects them in order', async () => {
    const { nats, a, b } = await startNodes(['a', 'b'], { a: usersOf('ann', 'bob'), b: usersOf('bob') })
    await park(a.port, 's', 't', login('ann'))
    await a.hub.stop()
    await eventually(() => expect(b.broker.sessions.get('s')?.parked).toBe(false))
    await (await connect(b.port, login('bob'))).publishAll('t', numbers(3))
    expect(b.logged.join('')).toContain('kept as dead letters')

    const c = await startHub(nodeConfig(nats, 'c', usersOf('bob')))
    await (await connect(c.port, login('bob'))).publishAll('t', numbers(2, 3))
    await eventually(async () => expect(await payloadsAt(c)).toEqual(numbers(5)))
    await b.hub.stop()
    expect(await payloadsAt(c)).toEqual(numbers(5))
    await eventually(() => expect(c.hub.monitor.alarms.has('dead_letters')).toBe(true))
    expect(await apiOf(c).call('dead-letters.retry', {})).toMatchObject({
      retried: 0,
      kept: 5,
      clients: [{ node: 'c' }],
    })

    const d = await startHub(nodeConfig(nats, 'd', usersOf('ann')))
    const back = await connect(d.port, persistent('s', login('ann')))
    expect(await apiOf(c).call('dead-letters.retry', {})).toMatchObject({ retried: 5, kept: 0 })
    expect(texts(await back.receive(5))).toEqual(numbers(5))
    expect(await payloadsAt(d)).toEqual([])
    await eventually(() => expect([c, d].flatMap(({ broker }) => [...broker.deadLetters.queues])).toEqual([]))
  })

  it('does not publish the delayed will of a user who was removed during a takeover', async () => {
    const { a, b } = await startNodes(['a', 'b'], { all: usersOf('ann', 'bob') })
    const will = (topic, willDelayInterval) => ({ topic, payload: 'gone', qos: 1, properties: { willDelayInterval } })
    await connect(a.port, persistent('removed', { ...login('ann'), will: will('will/ann', 600) }))
    await connect(a.port, persistent('kept', { ...login('bob'), will: will('will/bob', 601) }))
    const watcher = await connect(b.port, login('bob'))
    await watcher.subscribe('will/#', 1)
    await a.hub.stop()
    await eventually(() =>
      expect([...b.hub.cluster.membership.entries.values()].some(({ record }) => record.handedOver)).toBe(true),
    )
    await b.reload({ ...usersOf('bob'), name: 'b' })
    await b.skip(602_000)
    expect((await watcher.next('publish')).topic).toBe('will/bob')
  })

  it('keeps the backlog of a session that loses its client id at a join, and brings the session back', async () => {
    const { nats, a } = await startNodes(['a'])
    await park(a.port, 's', 'theirs')
    const alone = await startHub({ name: 'b' })
    await park(alone.port, 's', 'ours')
    await (await connect(alone.port)).publishAll('ours', numbers(3))
    const b = await alone.restart(nodeConfig(nats, 'b'))
    const api = apiOf(b)
    expect(await api.all('dead-letters.list', {})).toMatchObject(
      numbers(3).map((payload) => ({ payload, reason: 'id-collision' })),
    )

    await api.call('sessions.delete', { clientId: 's' })
    expect((await api.call('dead-letters.retry', {})).clients).toMatchObject([{ retried: 3, revived: true }])
    await (await connect(a.port)).publishAll('ours', ['3'])
    expect(texts(await (await connect(a.port, persistent('s'))).receive(4))).toEqual(numbers(4))
  })
})
