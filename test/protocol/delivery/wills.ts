import { expect, test } from 'vitest'
import { persistent, texts, VERSIONS } from '../../support/raw-client.js'
import { scene } from './scene.js'

const will = { topic: 'status', payload: 'gone', qos: 1 }
const delayed = { ...will, properties: { willDelayInterval: 100 } }

export function willTests(start) {
  async function watched() {
    const stage = await scene(start)
    const watcher = await stage.subscribed('status', 2)
    return { ...stage, watcher, heard: async () => texts(await stage.collect(watcher)) }
  }

  test.each(VERSIONS)(
    '$name: a lost connection publishes the will, once [MQTT-3.1.2-8] [MQTT-3.1.2-10]',
    async ({ version }) => {
      const { asPublisher, watcher, heard } = await watched()
      await (await asPublisher({ version, will })).hangUp()
      expect(await watcher.receive()).toMatchObject([{ text: 'gone', qos: 1, retain: false }])
      expect(await heard()).toEqual([])
    },
  )

  test.each([
    ['DISCONNECT in 3.1.1 discards it [MQTT-3.14.4-3 of 3.1.1]', 4, { cmd: 'disconnect' }, []],
    ['DISCONNECT discards it [MQTT-3.14.4-3]', 5, { cmd: 'disconnect' }, []],
    ['DISCONNECT with 0x04 publishes it', 5, { cmd: 'disconnect', reasonCode: 0x04 }, ['gone']],
    ['DISCONNECT with an error publishes it', 5, { cmd: 'disconnect', reasonCode: 0x80 }, ['gone']],
    ['a malformed DISCONNECT publishes it', 4, Buffer.of(0xe1, 0), ['gone']],
  ])('%s', async (_name, version, last, expected) => {
    const { asPublisher, heard } = await watched()
    const client = await asPublisher({ version, will })
    client.send(last)
    await client.closed()
    expect(await heard()).toEqual(expected)
  })

  test('a keepalive timeout publishes it [MQTT-3.1.2-22] [MQTT-3.1.2-24 of 3.1.1]', async () => {
    const { asPublisher, heard, skip } = await watched()
    const client = await asPublisher({ will, keepalive: 100 })
    await skip(151_000)
    expect(await client.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x8d }])
    expect(await heard()).toEqual(['gone'])
  })

  test.each([false, true])('Will Retain %s is obeyed [MQTT-3.1.2-14] [MQTT-3.1.2-15]', async (retain) => {
    const { asPublisher, heard, subscribed, collect } = await watched()
    await (await asPublisher({ will: { ...will, retain } })).hangUp()
    expect(await heard()).toEqual(['gone'])
    expect(texts(await collect(await subscribed('status')))).toEqual(retain ? ['gone'] : [])
  })

  test('it waits for its delay, and its expiry counts from then', async () => {
    const { asPublisher, watcher, heard, skip } = await watched()
    const properties = { contentType: 'text/plain', willDelayInterval: 100, messageExpiryInterval: 50 }
    await (await asPublisher(persistent('w', { will: { ...will, properties } }))).hangUp()
    await skip(60_000)
    expect(await heard()).toEqual([])
    await skip(41_000)
    expect((await watcher.receive())[0].properties).toEqual({ contentType: 'text/plain', messageExpiryInterval: 50 })
  })

  test.each([0, 30])('a session that ends after %i s cuts the delay short [MQTT-3.1.2-8]', async (seconds) => {
    const { asPublisher, watcher, skip } = await watched()
    await (
      await asPublisher(persistent('w', { will: delayed, properties: { sessionExpiryInterval: seconds } }))
    ).hangUp()
    await skip(1000 * seconds)
    expect(texts(await watcher.receive())).toEqual(['gone'])
  })

  test('a resume within the delay cancels it [MQTT-3.1.3-9]', async () => {
    const { asPublisher, asSubscriber, heard, skip } = await watched()
    await (await asPublisher(persistent('w', { will: delayed }))).hangUp()
    await asSubscriber(persistent('w'))
    await skip(200_000)
    expect(await heard()).toEqual([])
  })

  test.each([
    ['with no delay', will, false, ['gone', 'back']],
    ['delayed, by a clean start', delayed, true, ['gone', 'back']],
    ['delayed, by a resume', delayed, false, ['back']],
  ])(
    "a takeover of a will %s: it precedes the newcomer's messages, or never comes",
    async (_name, will, clean, expected) => {
      const { asPublisher, asSubscriber, watcher, heard, skip } = await watched()
      const old = await asPublisher(persistent('w', { will }))
      const newcomer = await asSubscriber(persistent('w', { clean }))
      await newcomer.publish('status', 'back')
      expect(await old.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x8e }])
      expect(texts(await watcher.receive(expected.length))).toEqual(expected)
      await skip(200_000)
      expect(await heard()).toEqual([])
    },
  )
}
