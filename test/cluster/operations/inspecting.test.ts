import { describe, expect, it } from 'vitest'
import { apiOf } from '../../support/api.js'
import { eventually } from '../../support/hub.js'
import { lacks } from '../../support/programs.js'
import { startNodes, subscribeAndLeave } from '../support/nodes.js'

describe.skipIf(lacks('nats-server'))('looking inside a cluster', () => {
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
