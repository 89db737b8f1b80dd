import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { expect, test } from 'vitest'
import { startTraceCommand } from '../observe/trace/support.js'
import { protoFile } from '../payload/support.js'
import { hubctl, startHubctl, tempFolder } from '../support/cli.js'
import { connectClient, eventually, startHub } from '../support/hub.js'
import { current, edgeNode } from '../support/sparkplug.js'

const DDATA = 'spBv1.0/Plant/DDATA/Line1/Press'
const printed = async (...args) => (await hubctl(args)).stdout
const messagesOf = (stdout) =>
  stdout.split('\n').flatMap((line) => (line.startsWith('{"type":"message"') ? JSON.parse(line) : []))

async function startSub(...args) {
  const run = startHubctl(['sub', ...args])
  await eventually(() => expect(run.output.stderr).toMatch(/Subscribed/i))
  return run
}

test("what pub encodes, trace, sub, retained show and sessions queue decode by the config's rules", async () => {
  const schema = protoFile('syntax = "proto3"; package acme; message Reading { float temp = 1; }')
  const formats = ['cbor', 'msgpack', 'protobuf']
  const payloads = formats.map((format) => ({
    topic: `in/${format}`,
    format,
    ...(format === 'protobuf' && { schema }),
  }))
  const started = await startHub({ payloads })
  const away = await connectClient(started.url, { clientId: 'away', clean: false })
  await away.subscribeAsync('in/#', { qos: 1 })
  await away.endAsync()
  const flags = ['in/#', '--json', '--count', '3', '--where', 'temp > 21']
  const readers = await Promise.all([startTraceCommand(flags), startSub(...flags)])
  await hubctl(['pub', 'in/cbor', '{"temp":5}', '--encode', 'cbor', '--qos', '1'])
  for (const format of formats)
    await hubctl(['pub', `in/${format}`, '{"temp":21.5}', '--encode', format, '--gzip', '--retain', '--qos', '1'])
  const expected = formats.map((format) => ({
    format,
    compression: 'gzip',
    decoded: { temp: 21.5 },
    encoding: 'base64',
  }))
  for (const { done } of readers) expect(messagesOf((await done).stdout)).toMatchObject(expected)
  expect(await printed('retained', 'show', 'in/protobuf')).toMatch(/format +protobuf, gzip.*"temp": 21.5/s)
  expect((await printed('sessions', 'queue', 'away')).match(/{"temp":21.5}/g)).toHaveLength(3)
})

test("a plugin's decoder serves --where, and its error is the payload's reason", async () => {
  const module = join(tempFolder(), 'lora.mjs')
  writeFileSync(module, "export default (hub) => hub.addDecoder('lora', (bytes) => ({ level: bytes.readUInt16BE() }))")
  const started = await startHub({ plugins: [{ module }], payloads: [{ topic: 'lora/#', format: 'lora' }] })
  const trace = await startTraceCommand(['--where', 'level == 65281', '--count', '1'])
  const client = await connectClient(started.url)
  for (const bytes of [[0xff], [0xff, 0], [0xff, 1]])
    await client.publishAsync('lora/a', Buffer.from(bytes), { qos: 1, retain: bytes.length === 1 })
  expect((await trace.done).stdout).toMatch('{"level":65281} (lora, 2 B)')
  expect(await printed('retained', 'show', 'lora/a')).toMatch(/not decoded as lora: .*0xff/s)
})

test('--where says when no payload had the field, or could be decoded', async () => {
  const client = await connectClient((await startHub()).url)
  await client.publishAsync('a', '{"pm2.5":40}', { qos: 1 })
  await client.publishAsync('b', Buffer.from([0xa1, 0xff]), { qos: 1 })
  const past = (where) => hubctl(['trace', '--since', '1m', '--until', 'now', '--where', where])
  const [missing, found] = await Promise.all([past('pm25 > 1'), past('pm2.5 > 1')])
  expect(missing.stderr).toMatch('No payload had the field pm25. Fields seen: pm2.5')
  expect(missing.stderr).toMatch(/1 of 2 payloads could not be decoded on b: .*--decode/)
  expect(found.stdout).toMatch('{"pm2.5":40}')
})

test('aliases resolve from a birth of any size, in a later trace, after a restart, and with the broker stopped', async () => {
  const first = await startHub()
  const others = Array.from({ length: 500 }, (_, at) => ({ name: `Spare/${at}`, alias: 2 + at, value: 0 }))
  await (await (await edgeNode(first, 'Line1')).birth([...others, current(0)])).data(-7)
  const second = await first.restart()
  const flags = [DDATA, '--json', '--where', 'Motor Current < -10', '--count', '1']
  const readers = await Promise.all([startTraceCommand(flags), startSub(...flags)])
  await (await edgeNode(second, 'Line1')).data(-12)
  for (const { done } of readers)
    expect(messagesOf((await done).stdout)).toMatchObject([
      { format: 'sparkplug', decoded: { metrics: [{ name: 'Motor Current', value: -12 }] } },
    ])
  await second.hub.stop()
  const recorded = await printed('trace', 'spBv1.0/#', '--from', join(first.folder, 'data'))
  expect(recorded).toMatch(/Spare\/0=0.*Motor Current=-7.*Motor Current=-12/s)
})

test('sub learns the births of a broker that has restarted', async () => {
  const first = await startHub()
  await (await edgeNode(first, 'Line1')).birth()
  const sub = await startSub(DDATA)
  const second = await first.restart({ listen: [first.url] })
  await eventually(() => expect(sub.output.stderr).toMatch(/Reconnected/i))
  const node = await (await edgeNode(second, 'Line1')).birth([{ ...current(0), name: 'Pressure' }])
  await eventually(async () => {
    await node.data(5)
    expect(sub.output.stdout).toMatch('Pressure=5')
  })
})

test('sub --url keeps the births that it has seen when it reconnects', async () => {
  const started = await startHub()
  const sub = await startSub('spBv1.0/#', '--url', started.url)
  await (await edgeNode(started, 'Line1')).birth()
  await eventually(() => expect(sub.output.stdout).toMatch('DBIRTH'))
  await started.restart({ listen: [started.url] })
  await eventually(() => expect(sub.output.stderr).toMatch(/Reconnected/i))
  await (await edgeNode(started, 'Line1')).data(-5)
  await eventually(() => expect(sub.output.stdout).toMatch('Motor Current=-5'))
})

test.each([{ exclude: ['spBv1.0/+/DBIRTH/#'] }, { payloads: false }])(
  'a birth stays off the disk with the recorder set to %j, and still serves until a restart',
  async (recorder) => {
    const started = await startHub({ recorder })
    const node = await (await edgeNode(started, 'Line1')).birth()
    const trace = await startTraceCommand([DDATA, '--count', '1'])
    await node.data(-12)
    expect((await trace.done).stdout).toMatch('Motor Current=-12')
    const bundle = join(started.folder, 'bundle')
    await hubctl(['bundle', bundle])
    expect(gunzipSync(readFileSync(bundle)).toString()).not.toMatch(/"at":"[^"]*","topic":"[^"]*DBIRTH/)
    await started.hub.stop()
    expect(readFileSync(join(started.folder, 'data/sparkplug.jsonl'), { flag: 'a+' }).toString()).not.toMatch('DBIRTH')
  },
)
