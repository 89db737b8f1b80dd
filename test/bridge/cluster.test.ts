import { expect, it } from 'vitest'
import { startHub } from '../support/hub.js'
import { nodeConfig, startNats } from '../support/nats.js'
import { lacks } from '../support/programs.js'
import { texts } from '../support/raw-client.js'
import { publishAll, reaches, subscriber } from './support.js'

it.skipIf(lacks('nats-server'))(
  "a node's bridge carries the messages of another node, both ways, with no echo",
  async () => {
    const [nats, cloud] = await Promise.all([startNats(), startHub()])
    const bridges = [{ name: 'cloud', url: cloud.url, out: [{ topic: 't' }], in: [{ topic: 't' }] }]
    const first = await startHub(nodeConfig(nats, 'first', { bridges }))
    const second = await startHub(nodeConfig(nats, 'second'))
    await reaches(first, { state: 'connected', clientId: '$bridge/cloud' })
    const readers = [await subscriber(second, 't'), await subscriber(cloud, 't')]
    for (const [from, payload] of [
      [second, 'up'],
      [cloud, 'down'],
      [second, 'last'],
    ]) {
      await publishAll(from, 't', [payload])
      for (const reader of readers) expect(texts(await reader.receive())).toEqual([payload])
    }
    expect(second.hub.bridges.list()).toEqual([])
  },
)
