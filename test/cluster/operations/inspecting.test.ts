import { describe, expect, it } from 'vitest'
import { apiOf } from '../../support/api.js'
import { eventually } from '../../support/hub.js'
import { lacks } from '../../support/programs.js'
import { connect, persistent } from '../../support/raw-client.js'
import { startNodes, subscribeAndLeave } from '../support/nodes.js'

describe.skipIf(lacks('nats-server'))('looking inside a cluster', () => {
  it('counts only messages as queued, if a client left before its look for retained ones', async () => {
    const { a } = await startNodes(['a', 'b'])
    const client = await connect(a.port, persistent('hasty'))
    const stop = a.broker.events.subscribed.on(({ session }) =>
      a.broker.turn.later(() => session.connection?.closed('closed by the client')),
    )
    client.send({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic: 't', qos: 1 }] })
    const api = apiOf(a)
    await eventually(async () => expect(await api.all('sessions.list', {})).toMatchObject([{ online: false }]))
    stop()
    await api.call('publish', { topic: 't', payload: 'x', qos: 1 })
    expect(await api.all('sessions.list', {})).toMatchObject([{ subscriptions: 1, queued: 1 }])
  })

  it("any node lists and purges a session's queue, but none profiles another", async () => {
    const { a, b } = await startNodes(['a', 'b'])
    await subscribeAndLeave(b, 'away', ['t'])
    const api = apiOf(a)
    await api.call('publish', { topic: 't', payload: 'x', qos: 1 })
    const queue = () => api.all('sessions.queue', { clientId: 'away' })
    await eventually(async () => expect(await queue()).toMatchObject([{ topic: 't', payload: 'x' }]))
    expect(await api.call('sessions.purge', { clientId: 'away' })).toEqual({ purged: 1, kept: 0 })
    expect(await queue()).toEqual([])
    await expect(api.at('b').all('debug.profile', { durationMs: 1 })).rejects.toMatchObject({ status: 403 })
  })
})
