import { describe, expect, it } from 'vitest'
import { publishAll, reaches, statusOf } from '../bridge/support.js'
import { park } from '../broker/support.js'
import { apiOf } from '../support/api.js'
import { eventually, startHub } from '../support/hub.js'
import { nodeConfig, wipe } from '../support/nats.js'
import { lacks } from '../support/programs.js'
import { connect, persistent } from '../support/raw-client.js'
import { startNodes, subscribed } from './support/nodes.js'

const ANN = { username: 'ann', password: 'ann' }
const annMay = (...actions) => ({
  principals: [{ ...ANN, permissions: actions.map((action) => ({ action, permit: ['#'] })) }],
})

describe.skipIf(lacks('nats-server'))('a session that is merged into a newer one after NATS lost it', () => {
  it('has its messages kept as dead letters if the newer one may not receive them', async () => {
    const { nats, a } = await startNodes(['a'], { all: annMay('pub', 'sub') })
    await park(a.port, 's', 't', ANN)
    await (await connect(a.port, ANN)).publishAll('t', ['secret'])
    await a.hub.stop()
    await wipe(nats)
    const b = await startHub(nodeConfig(nats, 'b', annMay('pub')))
    const client = await connect(b.port, persistent('s', ANN))
    await startHub(nodeConfig(nats, 'a', annMay('pub', 'sub')), { folder: a.folder })
    const deadLetters = async () => (await apiOf(b).all('dead-letters.list', {})).map(({ payload }) => payload)
    await eventually(async () => expect(await deadLetters()).toContain('secret'))
    expect(await client.disconnect()).toEqual([])
  })

  it('releases the QoS 2 packet id that the client was left with, and sends that message again', async () => {
    const { nats, a } = await startNodes(['a'])
    const before = await connect(a.port, persistent('s'))
    await before.subscribe('t', 2)
    await (await connect(a.port)).publish('t', 'unanswered', { qos: 2 })
    const { messageId } = await before.next()
    await a.hub.stop()
    await wipe(nats)
    const b = await startHub(nodeConfig(nats, 'b'))
    const client = await connect(b.port, persistent('s'))
    await startHub(nodeConfig(nats, 'a'), { folder: a.folder })
    expect(await client.next()).toMatchObject({ cmd: 'pubrel', messageId })
    expect(await client.next()).toMatchObject({ cmd: 'publish', text: 'unanswered' })
  })

  it('gives a bridge its older id back, with what the other broker has queued for it', async () => {
    const cloud = await startHub({ name: 'cloud' })
    const bridged = { bridges: [{ name: 'cloud', url: cloud.url, in: [{ topic: 'down' }] }] }
    const { nats, a } = await startNodes(['a'], { all: bridged })
    await reaches(a, { state: 'connected' })
    const { remoteClientId } = statusOf(a)
    await a.hub.stop()
    await publishAll(cloud, 'down', ['while away'])
    await wipe(nats)
    const b = await startHub(nodeConfig(nats, 'b', bridged))
    await reaches(b, { state: 'connected' })
    expect(statusOf(b).remoteClientId).not.toBe(remoteClientId)
    const { messages } = await subscribed(b, 'listener', 'down')
    await startHub(nodeConfig(nats, 'a'), { folder: a.folder })
    await eventually(() => expect(messages.map(({ payload }) => payload)).toEqual(['while away']))
    expect(statusOf(b).remoteClientId).toBe(remoteClientId)
  })
})
