import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { hubctl, startHubctl, tempFolder } from '../support/cli.js'
import { connectClient, eventually, startHub } from '../support/hub.js'
import { edgeNode } from '../support/sparkplug.js'

const BRAILLE = /[\u2801-\u28ff]/
const PAST = ['--since', '1h', '--until', 'now']
const pointsOf = ({ stdout }) =>
  stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line))
const briefly = (result) => pointsOf(result).map(({ topic, field, value }) => `${topic} ${field} ${value}`)

async function hubWith(messages, config = {}) {
  const started = await startHub(config)
  const client = await connectClient(started.url, { clientId: 'sensor' })
  for (const [topic, payload] of messages) {
    await client.publishAsync(topic, payload, { qos: 1 })
    started.clock.skipped.wall += 1
  }
  return { started, client }
}

test('with no field it takes the number itself, or the numeric fields, of the matching topics alone', async () => {
  const routes = [{ source: { topic: 'a/n' }, target: { topic: 'copy' } }]
  const json = '{"t":1,"in":{"pm2.5":"2"},"on":true,"name":"x","id":18446744073709551615}'
  await hubWith(
    [
      ['a/n', '21.5'],
      ['a/json', json],
      ['a/text', 'hello'],
      ['b', '9'],
    ],
    { subscriptions: routes },
  )
  const result = await hubctl(['plot', 'a/#', ...PAST, '--json'])
  expect(briefly(result)).toEqual(['a/n . 21.5', 'a/json t 1', 'a/json in.pm2.5 2', 'a/json id 18446744073709551615'])
  expect(Object.keys(pointsOf(result)[0])).toEqual(['time', 'topic', 'field', 'value'])
})

test('named fields may be switches, and --csv is safe in a spreadsheet', async () => {
  await hubWith([['=cmd', '{"pm2.5":-3,"relay":"ON","other":1}']])
  const { stdout } = await hubctl(['plot', '#', 'pm2.5', 'relay', ...PAST, '--csv'])
  expect(stdout.replace(/^20\S+Z,/gm, '')).toBe("time,topic,field,value\n'=cmd,pm2.5,-3\n'=cmd,relay,1\n")
})

test.each([[false], [true]])('it follows a Sparkplug metric live, by --url: %s', async (byUrl) => {
  const started = await startHub()
  const plot = startHubctl([
    'plot',
    'spBv1.0/#',
    'Motor Current',
    '--json',
    '--count',
    '2',
    ...(byUrl ? ['--url', started.url] : []),
  ])
  await eventually(() => expect(plot.output.stderr).toMatch('Plotting'))
  await (await (await edgeNode(started, 'Line1')).birth()).data(-12)
  expect(pointsOf(await plot.done).map(({ value }) => value)).toEqual([0, -12])
})

test("the chart marks its sender's disconnect and the broker's outage, and nobody else's disconnect", async () => {
  const { started, client } = await hubWith([
    ['temp', '20'],
    ['temp', '24'],
  ])
  const other = await connectClient(started.url, { clientId: 'other' })
  await other.endAsync()
  client.stream.destroy()
  await eventually(() => expect(started.broker.sessions.get('sensor')).toBeUndefined())
  await (await connectClient((await started.restart()).url)).publishAsync('temp', '22', { qos: 1 })
  const { stdout, stderr, code } = await hubctl(['plot', 'temp', '--since', '1h'])
  expect(code).toBe(0)
  for (const text of [
    BRAILLE,
    '24 ┤',
    /temp +last 22 +min 20 +max 24/,
    '░ not recorded',
    "× sender's connection broke",
  ])
    expect(stdout).toMatch(text)
  expect(stdout).not.toMatch('○')
  expect(stderr).toMatch('the broker was down')
})

test('it reads a saved trace', async () => {
  await hubWith([
    ['temp', '20'],
    ['temp', '24'],
  ])
  const file = join(tempFolder(), 'saved.jsonl')
  writeFileSync(file, (await hubctl(['trace', ...PAST, '--json'])).stdout)
  expect(briefly(await hubctl(['plot', 'temp', '--from', file, '--json']))).toEqual(['temp . 20', 'temp . 24'])
})

test('with no value it says why, and exits 1', async () => {
  await hubWith([['a', '{"temp":"warm"}']])
  const { stderr, stdout, code } = await hubctl(['plot', 'a', 'temp', 'tmp', ...PAST])
  expect({ code, stdout }).toEqual({ code: 1, stdout: '' })
  expect(stderr).toMatch(
    /No payload had the field tmp. Fields seen: temp\nNo value of temp was a number\n.*in 1 message/,
  )
})
