import { expect, onTestFinished, test, vi } from 'vitest'
import { DeliveryQueue } from '../../src/broker/session/delivery-queue.js'
import { eventually } from '../support/hub.js'
import { connectInMemory } from '../support/memory-wire.js'
import { numbers, texts } from '../support/raw-client.js'
import { startWithPlugin } from './support.js'

test("a plugin's subscription turns batching off only for the topics that it matches, while it lasts", async () => {
  const sendBatch = vi.spyOn(DeliveryQueue.prototype, 'sendBatch')
  onTestFinished(() => sendBatch.mockRestore())
  const { broker, plugin } = await startWithPlugin((hub) => hub.subscribe('unrelated/topic', () => {}))
  const [subscriber, publisher] = [await connectInMemory(broker), await connectInMemory(broker)]
  await subscriber.subscribe('a/b', 0)
  async function batched() {
    sendBatch.mockClear()
    await publisher.publishAll('a/b', numbers(10))
    expect(texts(await subscriber.take(10))).toEqual(numbers(10))
    return sendBatch.mock.calls.length > 0
  }
  expect(await batched()).toBe(true)

  const heard = []
  const stopFirst = await plugin.subscribe('a/+', () => {})
  const stopSecond = await plugin.subscribe('$share/g/a/+', ({ payload }) => heard.push(`${payload}`))
  stopFirst()
  expect(await batched()).toBe(false)
  await eventually(() => expect(heard).toEqual(numbers(10)))
  stopSecond()
  await broker.turn.run(() => {})
  expect(await batched()).toBe(true)
})
