import { expect } from 'vitest'
import { encodeSparkplug } from '../../../../src/payload/sparkplug/encode.js'
import { numbers, persistent } from '../../../support/raw-client.js'
import { route } from '../../trace/support.js'
import { given, set } from './scene.js'

const publishing = async (scene, { topic = 't', count = 1, payload = 'x', ...options }) =>
  (await scene.connect({ clientId: 'sender' })).publishAll(topic, Array(count).fill(payload), options)

/** A client with a session takes what waits for it, subscribes and leaves, and then messages come. */
async function whileAway(scene, { login, qos = 1, awayMs = 0, ...message }) {
  const client = await scene.connect(login)
  await client.subscribe('t', qos)
  await client.disconnect()
  await publishing(scene, message)
  await scene.skip(awayMs)
  const back = await scene.connect(login)
  if (back.connack.sessionPresent && qos > 0) await back.receive()
  await back.ping()
}

const chain = (length) => ({ subscriptions: numbers(length).map((at) => route(`t/${at}`, `t/${Number(at) + 1}`)) })
const retaining = (count) => async (scene, _device, round) => {
  if (round > 1) return
  const client = await scene.connect()
  for (const at of numbers(count)) await client.publish(`r/${at}`, 'x'.repeat(1000), { retain: true })
}

/** One connection of an edge node. Each setting is a mistake that it can make. */
async function sparkplugNode(scene, { noBirth, seq = 1, willSeq = 0, births = 1, retain = false }) {
  const payloadOf = (value) => Buffer.from(encodeSparkplug(value))
  const bdSeq = (value) => ({ name: 'bdSeq', datatype: 'UInt64', value })
  const temp = { name: 'temp', value: 20 }
  const will = { topic: 'spBv1.0/g/NDEATH/n', payload: payloadOf({ metrics: [bdSeq(willSeq)] }) }
  const node = await scene.connect({ clientId: 'n', will })
  for (const _ of numbers(noBirth ? 0 : births))
    await node.publish('spBv1.0/g/NBIRTH/n', payloadOf({ seq: 0, metrics: [bdSeq(0), temp] }))
  await node.publish('spBv1.0/g/NDATA/n', payloadOf({ seq, metrics: [temp] }), { retain })
}

const sparkplug = (
  code,
  mistake,
  says,
  cure = set(Object.fromEntries(Object.keys(mistake).map((key) => [key, undefined]))),
) => ({
  code,
  prepare: given({}, mistake),
  behave: sparkplugNode,
  says,
  cure,
})

const deleteAndStopRetaining = async (scene, device) => {
  await scene.paste('retained delete')
  device.retain = false
}

export const MESSAGE_CURES = [
  {
    code: 'dropping',
    name: 'over the rate',
    prepare: given({ limits: { rate: 1 } }, { count: 200 }),
    behave: publishing,
    says: /raise limits.rate/,
    cure: (scene) => scene.change({ limits: { rate: 1000 } }),
  },
  {
    code: 'dropping',
    name: 'no room to retain',
    prepare: given({ limits: { retained: '1KiB' } }, { payload: 'x'.repeat(2000), retain: true }),
    behave: publishing,
    says: /raise limits.retained/,
    cure: (scene) => scene.change({ limits: { retained: '1MiB' } }),
  },
  {
    code: 'oversize-packet',
    name: "over the client's limit",
    prepare: given({}, { maximumPacketSize: 100 }),
    async behave(scene, properties) {
      await (await scene.connect({ clientId: 'small', properties })).subscribe('t', 0)
      await publishing(scene, { payload: 'x'.repeat(200) })
    },
    says: /Raise the client's Maximum Packet Size/,
    cure: set({ maximumPacketSize: 1000 }),
  },
  {
    code: 'loop',
    prepare: given(chain(70), { topic: 't/0' }),
    behave: publishing,
    says: /Remove or narrow one of the routes/,
    cure: (scene) => scene.change(chain(10)),
  },
  {
    code: 'stalled',
    async behave(scene, { acknowledges }) {
      const client = await scene.connect({ clientId: 'stuck' })
      await client.subscribe('t')
      await publishing(scene, {})
      await (acknowledges ? client.receive() : client.take(1))
      await client.ping()
      await scene.skip(20_000)
    },
    says: /never acknowledges/,
    async cure(scene, device) {
      device.acknowledges = true
      await scene.paste('clients kick')
    },
  },
  {
    code: 'backlog',
    async behave(scene, _device, round) {
      const away = round === 1 && (await scene.connect(persistent("Bo's tablet")))
      if (away) await away.subscribe('t').then(() => away.disconnect())
      await publishing(scene, { count: 1000 })
    },
    says: /sessions delete/,
    cure: (scene) => scene.paste('sessions delete'),
  },
  {
    code: 'dead-letters',
    async behave(scene, _device, round) {
      if (round > 1) return
      const client = await scene.connect({ clientId: 'old', version: 4, clean: false })
      await client.subscribe('t').then(() => client.disconnect())
      await publishing(scene, {})
      await scene.skip(31 * 86_400_000)
    },
    says: /dead-letters retry/,
    async cure(scene) {
      const client = await scene.connect({ clientId: 'old', version: 4, clean: false })
      await client.subscribe('t')
      await scene.paste('dead-letters retry')
      expect(await client.receive()).toMatchObject([{ topic: 't' }])
    },
  },
  ...[
    [
      'no expiry',
      { login: { clientId: 'c', clean: false } },
      /Set a Session Expiry Interval/,
      { login: persistent('c') },
    ],
    ['QoS 0', { login: persistent('c'), qos: 0 }, /subscribe at QoS 1/, { qos: 1 }],
    ['a clean start', { login: persistent('c', { clean: true }) }, /Clean Start\) off/, { login: persistent('c') }],
    [
      'a short expiry',
      { login: persistent('c', { properties: { sessionExpiryInterval: 5 } }), awayMs: 60_000 },
      /Raise the client's Session Expiry Interval/,
      { login: persistent('c') },
    ],
  ].map(([name, device, says, settings]) => ({
    code: 'session-not-kept',
    name,
    prepare: given({}, device),
    behave: whileAway,
    says,
    cure: set(settings),
  })),
  {
    code: 'near-miss',
    prepare: given({}, { topic: 'Home/temp' }),
    async behave(scene, message) {
      await (await scene.connect()).subscribe('home/+', 0)
      await publishing(scene, message)
    },
    says: /Publish to home\/temp/,
    cure: set({ topic: 'home/temp' }),
  },
  {
    code: 'retained-command',
    prepare: given({}, { topic: "Bo's lamp/set", retain: true }),
    behave: publishing,
    says: /without retain/,
    cure: deleteAndStopRetaining,
  },
  {
    code: 'stale-will',
    async behave(scene, { announces }) {
      const options = { clientId: 'lamp', will: { topic: 'lamp/LWT', payload: 'Offline', retain: true } }
      await (await scene.connect(options)).hangUp()
      const lamp = await scene.connect(options)
      if (announces) await lamp.publish('lamp/LWT', 'Online', { retain: true })
    },
    says: /publish its online state/,
    cure: set({ announces: true }),
  },
  {
    code: 'alarm',
    prepare: given({ limits: { retained: '64KiB' } }),
    behave: retaining(60),
    says: /raise limits.retained/,
    cure: (scene) => scene.change({ limits: { retained: '1MiB' } }),
  },
  {
    code: 'critical-alarm',
    prepare: given({ storage: { max: '1MiB' } }),
    behave: retaining(850),
    says: /raise storage.max/,
    cure: (scene) => scene.change({ storage: { max: '100MiB' } }),
  },
  {
    code: 'went-silent',
    async behave(scene, { repaired }, round) {
      const sensor = await scene.connect({ clientId: 'sensor' })
      for (const _ of numbers(round === 1 || repaired ? 20 : 0)) {
        await scene.skip(60_000)
        await sensor.publish('boiler', '20')
      }
      if (!repaired) await scene.skip(300_000)
    },
    says: /Check the sen(sor|der)/,
    cure: set({ repaired: true }),
  },
  {
    code: 'payload-changed',
    prepare: given({}, { payload: '{"temp": "warm"}', count: 5 }),
    async behave(scene, message, round) {
      if (round === 1) await publishing(scene, { payload: '{"temp": 20}', count: 25 })
      await publishing(scene, message)
    },
    says: /firmware or settings/,
    cure: set({ payload: '{"temp": 20}' }),
  },
  sparkplug('sparkplug-no-birth', { noBirth: true }, /must publish NBIRTH/),
  sparkplug('sparkplug-sequence', { seq: 5 }, /rises by one/),
  sparkplug('sparkplug-will', { willSeq: 9 }, /the same bdSeq/),
  sparkplug('sparkplug-rebirths', { births: 6 }, /If a host asks for them/),
  sparkplug('sparkplug-retained', { retain: true }, /without retain/, deleteAndStopRetaining),
]
