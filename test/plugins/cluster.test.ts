import { expect, it } from 'vitest'
import { connectClient, eventually, startHub } from '../support/hub.js'
import { nodeConfig, startNats } from '../support/nats.js'
import { lacks } from '../support/programs.js'
import { login, pluginOf, topicsOf } from './support.js'

it.skipIf(lacks('nats-server'))('plugins and $SYS work across the nodes of a cluster', async () => {
  const nats = await startNats()
  const calls = []
  const permissions = [
    { action: 'pub', permit: ['#'] },
    { action: 'sub', permit: ['#', '$SYS/#'], deny: ['secret'] },
  ]
  const start = (name) => {
    const plugin = pluginOf('probe', async (hub) => {
      hub.hooks.add('client.authenticate', () => ({ value: { permissions } }))
      hub.hooks.add('message.publish', ({ topic }) => void (topic === 't' && calls.push(`hook on ${name}`)))
      await hub.subscribe('t', ({ from }) => calls.push(`${name} heard ${from.clientId}`))
      await hub.publish({ topic: `up/${name}`, payload: 'x', retain: true })
    })
    return startHub(nodeConfig(nats, name, { plugins: [plugin], sys: { interval: '200ms' } }))
  }
  const [a, b] = [await start('a'), await start('b')]
  const [writer, reader] = [
    await connectClient(a.url, login('u', { clientId: 'w' })),
    await connectClient(b.url, login('u')),
  ]
  await reader.subscribeAsync(['#', '$SYS/brokers/a/stats/clients/count'])
  for (const topic of ['secret', 't']) await writer.publishAsync(topic, '', { qos: 1 })
  await eventually(() => {
    expect([...new Set(topicsOf(reader))].sort()).toEqual(['$SYS/brokers/a/stats/clients/count', 't', 'up/a', 'up/b'])
    expect(calls.toSorted()).toEqual(['a heard w', 'b heard w', 'hook on a'])
  })
})
