import { expect, test } from 'vitest'
import { numbersOf, padded, park } from '../broker/support.js'
import { startHub } from '../support/hub.js'
import { connect, numbers, persistent } from '../support/raw-client.js'

const DEVICES = 60
const EACH = 40

/** Queues `EACH` messages for every device, interleaved. Every tenth goes to all devices. */
async function interleaved() {
  const first = await startHub()
  for (const name of numbers(DEVICES)) {
    await park(first.port, name, `to/${name}`)
    await park(first.port, name, 'all')
  }
  const publisher = await connect(first.port)
  for (const [round, text] of padded(EACH, 1000).entries()) {
    const topics = round % 10 === 9 ? ['all'] : numbers(DEVICES).map((name) => `to/${name}`)
    publisher.send(...topics.map((topic) => publisher.message(topic, text)))
    for (const _ of topics) await publisher.next('puback')
  }
  return first.restart()
}

async function drain({ port }, name) {
  const device = await connect(port, persistent(name))
  const messages = await device.receive(EACH)
  expect(numbersOf(messages)).toEqual(numbers(EACH))
  expect(new Set(messages.map(({ topic }) => topic))).toEqual(new Set([`to/${name}`, 'all']))
  await device.expectNothing()
  await device.disconnect()
}

/** Counts the bytes of message bodies that are read from now on. */
function countReads({ hub: { store } }) {
  const counted = { bytes: 0 }
  const read = store.read.bind(store)
  store.read = async function* (...args) {
    for await (const rows of read(...args)) {
      for (const { value } of rows) counted.bytes += value.length
      yield rows
    }
  }
  return counted
}

test('an interleaved backlog is sorted by session once, so each later reader reads little but its own', async () => {
  let started = await interleaved()
  const whole = started.broker.backlog.storedBytes
  await drain(started, '7')
  for (const name of ['0', '31', '59']) {
    started = await started.restart()
    const read = countReads(started)
    await drain(started, name)
    expect(read.bytes).toBeLessThan(whole / 8)
  }
  for (const name of numbers(DEVICES)) if (!['7', '0', '31', '59'].includes(name)) await drain(started, name)
  await started.broker.saved()
  expect([started.broker.backlog.storedBytes, started.broker.memory.backlog.bytes]).toEqual([0, 0])
})

test('readers that all come at once get theirs in order', async () => {
  const started = await interleaved()
  await Promise.all(numbers(DEVICES).map((name) => drain(started, name)))
  expect((await started.restart()).broker.backlog.slots.count).toBe(0)
})

test('nothing is rewritten while the disk is short of space', async () => {
  const started = await interleaved()
  started.hub.store.shortageAfter = (bytes) => (bytes > 1_000_000 ? 'nearly full' : undefined)
  const { storedBytes } = started.broker.backlog
  await drain(started, '7')
  expect(started.broker.backlog.storedBytes).toBeLessThan(storedBytes)
  expect([...started.broker.backlog.storedSegments].some(({ regrouped }) => regrouped)).toBe(false)
})
