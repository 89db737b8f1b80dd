import { expect, it, onTestFinished } from 'vitest'
import { ObserverServer } from '../../../src/api/observer/server.js'
import { SubscriberSource } from '../../../src/api/observer/subscriber-source.js'
import { targetOf } from '../../../src/client/target.js'
import { connectClient, startHub } from '../../support/hub.js'
import { openTop } from './support.js'

it('opens on the topics of a subscription, without the views it cannot fill, and says when the broker has gone', async () => {
  const started = await startHub()
  await (await connectClient(started.url)).publishAsync('home/temp', '21.5', { qos: 1, retain: true })
  const source = new SubscriberSource(targetOf(started.url, { version: 5 }), [], () => {})
  onTestFinished(() => source.stop())
  await source.subscribed
  source.release()
  const top = await openTop(new ObserverServer(source.observed))
  expect(await top.sees('● subscribed', /temp.*R 21\.5/, '1 Topics')).not.toContain('Sessions')
  started.hub.listeners.stopOne(started.url)
  await top.sees('○ reconnecting', /temp.*21\.5/)
})
