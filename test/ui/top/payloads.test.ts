import { gzipSync } from 'node:zlib'
import { test } from 'vitest'
import { connectClient, startHub } from '../../support/hub.js'
import { edgeNode } from '../../support/sparkplug.js'
import { KEY, openTop } from './support.js'

test('the Sparkplug view has the values from before it opened, follows them, and shows what is stale', async () => {
  const started = await startHub()
  const node = await (await edgeNode(started, 'Line1')).birth()
  await node.data(-12)
  const top = await openTop(started)
  top.press('8')
  await top.sees('8 Sparkplug', /Plant +1 node/, /Line1 +● online/, /Press +● online/, /Motor Current +-12 A/)
  await node.data(7)
  await top.sees(/Motor Current +7 A/)
  node.client.stream.destroy()
  await top.sees('1 node, 1 stale', /Press +○ stale/, /Motor Current +stale +7 A/)
  await (await edgeNode(started, 'Line2')).data(1)
  await top.sees(/Line2 +\? no birth/)
})

test('the Sparkplug view knows the nodes after a restart, as stale', async () => {
  const first = await startHub()
  await (await (await edgeNode(first, 'Line1')).birth()).data(-12)
  const top = await openTop(await first.restart())
  top.press('8')
  await top.sees(/Line1 +○ stale/, /Motor Current +stale +-12 A/)
})

test("a topic's detail has its decoded value, its chart, and what changed", async () => {
  const started = await startHub()
  const client = await connectClient(started.url)
  const publish = (value) => client.publishAsync('boiler', gzipSync(JSON.stringify(value)), { qos: 1 })
  await publish({ temp: 20, mode: 'eco', fault: 3 })
  await started.skip(5)
  await publish({ temp: 24, mode: 'eco', fan: true })
  const top = await openTop(started)
  top.press('4')
  await top.sees('boiler')
  top.press(KEY.END)
  await top.sees(/boiler .*{"temp":24/, 'temp 20 → 24, + fan true, - fault 3')
  await publish({ temp: 22, mode: 'eco', fan: true })
  top.press(KEY.ENTER)
  await top.sees(/[\u2801-\u28ff]/, /temp +last +22 +min +20 +max +24/, 'temp 24 → 22')
})
