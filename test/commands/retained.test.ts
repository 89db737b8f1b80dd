import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { apiOf } from '../support/api.js'
import { hubctl, tempFolder } from '../support/cli.js'
import { connectClient, eventually, startHub } from '../support/hub.js'

const retained = (line, input) => hubctl(['retained', ...line.split(' ')], { input })
const lineOf = (topic, more) => JSON.stringify({ topic, payload: 'x', ...more })
const topicsOf = async (started) => (await apiOf(started).all('retained.list', {})).map(({ topic }) => topic)

async function startRetaining(...topics) {
  const started = await startHub()
  const client = await connectClient(started.url, { clientId: 'phone', protocolVersion: 5 })
  const retain = (topic, payload = 'ON', properties = undefined) =>
    client.publishAsync(topic, payload, { qos: 1, retain: true, properties })
  for (const topic of topics) await retain(topic)
  return { ...started, client, retain }
}

test('why the relay switches by itself: the writer, age and replays', async () => {
  const { client } = await startRetaining('cmnd/relay')
  await client.subscribeAsync('cmnd/#')
  await eventually(() => expect(client.messages).toHaveLength(1))
  expect((await retained('list')).stdout).toMatch(/^cmnd\/relay +(just now|\d+s ago) +phone +1 +1 +2 B +ON$/m)
  expect((await retained('show cmnd/relay')).stdout).toMatch(/phone, from 127.0.0.1.*1 time/s)
  expect((await retained('show cmnd/relay --raw')).stdout).toBe('ON')
})

test('deleting by filter needs a yes, and lasts', async () => {
  const started = await startRetaining('a/1', 'a/2', 'b', 'c')
  expect(await retained('delete a/# --dry-run')).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/a\/1.*a\/2/s),
  })
  expect(await retained('delete a/#')).toMatchObject({ code: 1, stderr: expect.stringMatching(/a\/2.*--yes/s) })
  expect(await topicsOf(started)).toHaveLength(4)
  expect((await retained('delete a/# --yes')).stdout).toBe('Deleted 2 retained messages\n')
  expect((await retained('delete b')).code).toBe(0)
  expect((await retained('delete b')).code).toBe(1)
  expect(await topicsOf(await started.restart())).toEqual(['c'])
})

test('what was written after the list was shown is kept', async () => {
  const started = await startRetaining('a/old')
  const [{ id }] = await apiOf(started).all('retained.list', {})
  await started.retain('a/new')
  expect(await apiOf(started).call('retained.delete', { filter: 'a/#', upTo: id })).toEqual({ deleted: 1, spared: 1 })
  expect(await topicsOf(started)).toEqual(['a/new'])
})

test('export and import keep every byte and property, and disturb no subscriber', async () => {
  const file = join(tempFolder(), 'all.jsonl')
  const payloads = {
    binary: Buffer.from(Array.from({ length: 700_000 }, (_, index) => index % 256)),
    text: Buffer.from('\ufeffé\r\n\u2028'),
    zeros: Buffer.alloc(6_000_000),
    '$aws/shadow': Buffer.from('{}'),
  }
  const properties = {
    contentType: 'x/y',
    responseTopic: 'r',
    correlationData: Buffer.of(0, 255),
    userProperties: { k: ['2', '1'] },
  }
  const source = await startRetaining()
  for (const [topic, payload] of Object.entries(payloads)) await source.retain(topic, payload, properties)
  await source.retain('brief', 'x', { messageExpiryInterval: 1000 })
  expect((await retained(`export --output ${file}`)).stderr).toBe('Exported 5 retained messages\n')
  await source.hub.stop()

  const target = await startRetaining()
  await target.client.subscribeAsync('#', { qos: 1 })
  await target.skip(400_000)
  expect((await retained(`import ${file}`)).stdout).toBe('Imported 5 retained messages\n')
  expect(target.client.messages).toEqual([])
  const reader = await connectClient((await target.restart()).url, { protocolVersion: 5 })
  const got = {}
  reader.on('message', (topic, _payload, packet) => Object.assign(got, { [topic]: packet }))
  await reader.subscribeAsync(['#', '$aws/#'], { qos: 2 })
  await eventually(() => expect(Object.keys(got)).toHaveLength(5))
  for (const [topic, payload] of Object.entries(payloads)) {
    expect(got[topic].payload.equals(payload)).toBe(true)
    expect(got[topic]).toMatchObject({ qos: 1, retain: true, properties })
  }
  expect(got.brief.properties.messageExpiryInterval).toBeLessThanOrEqual(601)
})

test('an import may have a byte order mark, CRLF and blank lines; expired messages are left out', async () => {
  const started = await startHub()
  const input = `\ufeff${lineOf('a')}\r\n\r\n${lineOf('late', { expiresAt: '2020-01-01 00:00:00Z' })}\r\n${lineOf('b')}`
  expect((await retained('import - --dry-run', input)).stdout).toContain('Would import 2')
  expect(await topicsOf(started)).toEqual([])
  expect(JSON.parse((await retained('import - --json', input)).stdout)).toMatchObject({ imported: 2, expired: 1 })
  expect(await topicsOf(started)).toEqual(['a', 'b'])
})

test.each([
  ['not one whole JSON object', '{"topic":"b","payl'],
  ['wildcard', lineOf('b/#')],
  ['paylod', lineOf('b', { paylod: 'x' })],
  ['only the start', lineOf('b', { preview: 'x' })],
  ['is empty', lineOf('b', { payload: '' })],
  ['base64', lineOf('b', { payload: 'a b', encoding: 'base64' })],
  ['not UTF-8', Buffer.from(lineOf('café'), 'latin1')],
  ['limits.retained', lineOf('b', { payload: 'x'.repeat(5000) })],
  ['message.length.max', lineOf('b', { payload: 'x'.repeat(9e6) })],
])('an import stops at a line with the cause: %s', async (cause, bad) => {
  const started = await startHub({ limits: { retained: '4KiB' }, message: { length: { max: '8KiB' } } })
  const { code, stderr } = await retained(
    'import -',
    Buffer.concat([`${lineOf('a')}\n\n`, bad, `\n${lineOf('c')}\n`].map((part) => Buffer.from(part))),
  )
  expect(code).toBe(1)
  for (const part of ['standard input:3:', cause, '1 message before it']) expect(stderr).toContain(part)
  expect(await topicsOf(started)).toEqual(['a'])
})

test('a file with a bad line changes nothing', async () => {
  const started = await startHub()
  const file = join(tempFolder(), 'all.jsonl')
  writeFileSync(file, `${lineOf('a')}\n${lineOf('b/#')}\n`)
  expect(await retained(`import ${file}`)).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/all.jsonl:2: .*Nothing was imported/s),
  })
  expect(await topicsOf(started)).toEqual([])
})

test('a failed export leaves the earlier file as it was', async () => {
  await startHub()
  const file = join(tempFolder(), 'all.jsonl')
  writeFileSync(file, 'earlier')
  expect((await retained(`export bad# --output ${file}`)).code).toBe(2)
  expect(readFileSync(file, 'utf8')).toBe('earlier')
})
