import { expect, it } from 'vitest'
import { hubctl } from '../support/cli.js'
import { eventually, startHub, startServe } from '../support/hub.js'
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

it.skipIf(lacks('nats-server'))('the local status goes offline when the only node with the bridge dies', async () => {
  const [nats, cloud] = await Promise.all([startNats(), startHub()])
  const bridges = [{ name: 'cloud', url: cloud.url, out: [{ topic: 't' }], status: { topic: 'link', at: 'both' } }]
  const other = await startHub(nodeConfig(nats, 'other'))
  const watcher = await subscriber(other, 'link')
  const first = await startServe(nodeConfig(nats, 'first', { bridges }))
  expect(texts(await watcher.receive())).toEqual(['online'])
  await eventually(() => expect([...other.broker.retained.scan('link')].filter(Boolean)).toHaveLength(1))
  first.child.kill('SIGKILL')
  await first.done
  await hubctl(['cluster', 'force-leave', 'first', '--node', 'other'])
  expect(texts(await watcher.receive())).toEqual(['offline'])
})
