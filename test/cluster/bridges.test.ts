import { expect, it } from 'vitest'
import { connectClient, eventually, startHub, startServe } from '../support/hub.js'
import { nodeConfig } from '../support/nats.js'
import { lacks } from '../support/programs.js'
import { startNodes, subscribed } from './support.js'

it.skipIf(lacks('nats-server')).each(['SIGTERM', 'SIGKILL'])(
  "what is published while a bridge's node is down after %s crosses when it is back",
  async (signal) => {
    const cloud = await startHub({ name: 'cloud' })
    const reader = await subscribed(cloud, 'reader', 'up')
    const { nats, a } = await startNodes(['a'])
    const config = nodeConfig(nats, 'b', { bridges: [{ name: 'cloud', url: cloud.url, out: [{ topic: 'up' }] }] })
    const b = await startServe(config)
    const writer = await connectClient(a.url)
    const publish = (payload) => writer.publishAsync('up', payload, { qos: 1 })
    const crossed = () => [...new Set(reader.messages.map(({ payload }) => payload))]
    await eventually(() => expect(a.broker.subscriptions.trie.size).toBe(1))
    await publish('before')
    await eventually(() => expect(crossed()).toEqual(['before']))

    b.child.kill(signal)
    await b.done
    await publish('at once')
    await eventually(() => expect(a.broker.sessions.get('$bridge/cloud@b')).toBeDefined())
    await publish('taken over')
    await startServe(config, { folder: b.folder })
    await publish('after')
    await eventually(() => expect(crossed()).toEqual(['before', 'at once', 'taken over', 'after']))
  },
)
