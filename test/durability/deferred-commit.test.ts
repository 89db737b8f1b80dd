import { expect, test } from 'vitest'
import { Broker } from '../../src/broker/broker.js'
import { park } from '../broker/support.js'
import { startHub } from '../support/hub.js'
import { connectInMemory } from '../support/memory-wire.js'
import { connect, numbers, persistent, texts } from '../support/raw-client.js'
import { interceptCommits } from './commits.js'

/** A hub whose clock moves only when the test says so, and whose ticks start no commit. */
async function start(...clientIds) {
  let now = 0
  const clock = { skipped: {}, monotonic: () => now, wall: Date.now, defer: setImmediate, after: setTimeout }
  const started = await startHub({}, { clock })
  const { broker } = started
  const publisher = await connectInMemory(broker)
  const subscribers = []
  for (const clientId of clientIds) {
    subscribers.push(await connectInMemory(broker, persistent(clientId)))
    await subscribers.at(-1).subscribe('t')
  }
  broker.tick = () => {}
  await broker.saved()
  const turns = async () => {
    for (const _ of numbers(10)) await broker.turn.run(() => {})
  }
  const pass = (ms) => {
    now += ms
    return turns()
  }
  return { ...started, publisher, subscribers, turns, pass, commits: interceptCommits(started.hub) }
}

test('a message is acknowledged with no commit once all its recipients have acknowledged it, and not before', async () => {
  const { publisher, subscribers, commits, turns, broker } = await start('one', 'two')
  const acks = publisher.publishAll('t', numbers(3))
  await subscribers[0].receive(3)
  await subscribers[1].receive(2)
  await turns()
  expect(publisher.wire.written).toBe(publisher.connack.bytes.length)
  await subscribers[1].receive()
  await acks
  expect([commits.count(), broker.backlog.storedBytes]).toEqual([0, 0])
})

test('a message that is not acknowledged in time is stored first, and survives a restart', async () => {
  const { publisher, subscribers, commits, pass, restart } = await start('slow')
  commits.hold()
  publisher.send(publisher.message('t', 'kept'))
  await subscribers[0].take(1)
  await pass(50)
  await commits.held()
  expect(publisher.packets).toEqual([])
  commits.release()
  await publisher.next('puback')
  const back = await connect((await restart()).port, persistent('slow'))
  expect(texts(await back.receive())).toEqual(['kept'])
})

test('acknowledging a later message does not release the PUBACK of an earlier one', async () => {
  const { broker, publisher, subscribers, turns } = await start('one')
  const second = await connectInMemory(broker)
  publisher.send(publisher.message('t', 'first'))
  const [first] = await subscribers[0].take(1)
  second.send(second.message('t', 'second'))
  await subscribers[0].receive()
  await turns()
  expect(publisher.packets).toEqual([])
  await subscribers[0].acknowledge(first)
  await publisher.next('puback')
})

test('a message is not acknowledged while a crash could bring back an earlier one without it', async () => {
  const { publisher, subscribers, commits, broker, turns } = await start('one')
  publisher.send(publisher.message('t', 'valve open'))
  const [stored] = await subscribers[0].take(1)
  await broker.saved()
  await publisher.next('puback')
  commits.hold()
  await subscribers[0].acknowledge(stored)
  publisher.send(publisher.message('t', 'valve closed'))
  await subscribers[0].receive()
  await turns()
  expect(publisher.packets).toEqual([])
  commits.release()
  await publisher.next('puback')
  const before = commits.count()
  await Promise.all([publisher.publish('t', 'valve open'), subscribers[0].receive()])
  expect(commits.count()).toBe(before)
})

test('a tick does not write a message whose commit is deferred', async () => {
  const { broker, publisher, subscribers, commits, turns } = await start('one')
  publisher.send(publisher.message('t', 'x'))
  Broker.prototype.tick.call(broker)
  await turns()
  await subscribers[0].receive()
  await publisher.next('puback')
  expect(commits.count()).toBe(0)
})

test.each([
  ['is retained', { retain: true }, async () => {}],
  ['is also queued for an offline session', {}, ({ port }) => park(port, 'away', 't')],
])('a message that %s waits for the disk, whoever acknowledges it', async (_name, options, prepare) => {
  const started = await start('one')
  const { publisher, subscribers, commits, turns } = started
  await prepare(started)
  await started.broker.saved()
  commits.hold()
  publisher.send(publisher.message('t', 'x', options))
  await subscribers[0].receive()
  await commits.held()
  await turns()
  expect(publisher.packets).toEqual([])
})

test('after deferrals time out, commits start at once', async () => {
  const { publisher, commits, pass, turns } = await start('silent')
  let waits = 0
  for (const payload of numbers(40)) {
    const before = commits.count()
    publisher.send(publisher.message('t', payload))
    await turns()
    if (commits.count() === before) waits++
    if (commits.count() === before) await pass(50)
    await publisher.next('puback')
  }
  expect(waits).toBe(6)
})
