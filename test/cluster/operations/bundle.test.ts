import { join } from 'node:path'
import { expect, it } from 'vitest'
import { openFile } from '../../../src/api/observer/open-file.js'
import { writeBundle } from '../../../src/ui/tasks/bundle.js'
import { serve } from '../../api/observer/support.js'
import { apiOf } from '../../support/api.js'
import { tempFolder } from '../../support/cli.js'
import { connectClient, eventually } from '../../support/hub.js'
import { lacks } from '../../support/programs.js'
import { startNodes, subscribed } from '../support/nodes.js'

it.skipIf(lacks('nats-server'))("a cluster's bundle has every node's events and sessions", async () => {
  const { a, b } = await startNodes(['a', 'b'])
  const dash = await subscribed(b, 'dash', 't')
  await (await connectClient(a.url, { clientId: 'pump' })).publishAsync('t', 'hi', { qos: 1 })
  await (await connectClient(b.url, { clientId: 'visitor' })).endAsync()
  await eventually(() => expect(dash.messages).toHaveLength(1))
  await eventually(() => expect(apiOf(a).call('sessions.show', { clientId: 'visitor' })).rejects.toThrow('It left at'))
  const file = join(tempFolder(), 'cluster.bundle')
  await writeBundle(apiOf(a), file, { payloads: true, signal: new AbortController().signal })

  const { client } = serve(await openFile(file))
  expect(await client.all('sessions.list', {})).toMatchObject([
    { clientId: 'dash', node: 'b' },
    { clientId: 'pump', node: 'a' },
  ])
  expect(await client.all('trace', { filters: ['t'] })).toEqual(
    expect.arrayContaining([
      expect.objectContaining({ type: 'message', node: 'a', payload: 'hi' }),
      expect.objectContaining({ type: 'delivery', node: 'b', clientId: 'dash', outcome: 'sent' }),
    ]),
  )
  const summary = await client.all('trace.summary', {})
  const connects = summary.filter(({ type }) => type === 'connected').map(({ clientId }) => clientId)
  expect(connects.sort()).toEqual(['dash', 'pump', 'visitor'])
  expect(summary.map(({ time }) => time)).toEqual(summary.map(({ time }) => time).sort())
})
