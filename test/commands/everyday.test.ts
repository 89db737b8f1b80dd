import { appendFileSync, existsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { apiOf } from '../support/api.js'
import { hubctl, ROOT, startHubctl, startProgram, tempFolder } from '../support/cli.js'
import { connectClient, eventually, startHub, startServe } from '../support/hub.js'
import { connect } from '../support/raw-client.js'

const run = (line) => hubctl(line.split(' '))
const text = async (line) => (await run(line)).stdout
const json = async (line) => JSON.parse(await text(`${line} --json`))

test('status counts what the broker holds, and adds the process on request', async () => {
  const { url } = await startHub()
  const client = await connectClient(url)
  await client.publishAsync('t', 'x', { qos: 1, retain: true })
  expect(await json('status')).toMatchObject({ clients: 1, retained: 1, messages: { received: 1, unmatched: 1 } })
  expect(await text('status --runtime')).toMatch(/1 connected.*heap .*loop lag/s)
})

test('reload says what changed and what needs a restart; a bad file is reported with its line, and changes nothing', async () => {
  const { writeConfig, file } = await startServe({ name: 'before' })
  writeConfig({ name: 'after', subscriptions: [{ source: { topic: 'a' }, target: { topic: 'b' } }] })
  expect(await text('reload')).toMatch(/route a -> b added\n.*name needs a restart/)
  appendFileSync(file, 'principls: []\n')
  expect(await run('reload')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/hubctl.yml:\d+:1: .*principals/s),
  })
  expect(await json('reload')).toMatchObject({ reloaded: false, diagnostics: [{ severity: 'error' }] })
  writeFileSync(file, '')
  expect(await run('reload')).toMatchObject({ code: 1, stderr: expect.stringContaining('is empty') })
  expect(await json('status')).toMatchObject({ name: 'before', routes: 1 })
})

test('who is flooding: the busiest client now comes first, not the one that once was', async () => {
  const { url } = await startHub()
  const [once, now] = await Promise.all(['a-once', 'z-now'].map((clientId) => connectClient(url, { clientId })))
  await Promise.all(Array.from({ length: 5000 }, () => once.publishAsync('old', '', { qos: 1 })))
  const flood = setInterval(() => now.publish('flood', 'x'), 20)
  onTestFinished(() => clearInterval(flood))
  expect((await json('clients list --busiest')).map(({ clientId }) => clientId)).toEqual(['z-now', 'a-once'])
  expect(await json('topics list --sort count --limit 1')).toMatchObject([{ topic: 'old', count: 5000 }])
  expect(await text('topics list flood')).toMatch(/flood .*\/s .*z-now +x$/m)
})

test('connected, but nothing arrives: the window and the oldest unacknowledged message', async () => {
  const started = await startHub()
  const stuck = await connectClient(started.url, {
    clientId: 'stuck',
    protocolVersion: 5,
    properties: { receiveMaximum: 2 },
  })
  await stuck.subscribeAsync('t/#', { qos: 1 })
  stuck.handleMessage = () => {}
  for (const topic of ['t/first', 't/2', 't/3']) await apiOf(started).call('publish', { topic, payload: 'x', qos: 1 })
  await started.skip(30_000)
  expect(await text('clients show stuck')).toMatch(/2 of 2 in use: full.*t\/first.*no PUBACK for \d\ds.*1 message/s)
})

test('retained messages that wait for a window have waited since the subscription', async () => {
  const started = await startHub()
  const api = apiOf(started)
  for (const topic of ['t/1', 't/2']) await api.call('publish', { topic, payload: 'x', qos: 1, retain: true })
  const stuck = await connect(started.port, { clientId: 'stuck', properties: { receiveMaximum: 1 } })
  await stuck.subscribe('t/#')
  const { queuedSince, createdAt } = await api.call('clients.show', { clientId: 'stuck' })
  expect(Date.parse(queuedSince)).toBeGreaterThan(Date.parse(createdAt) - 1000)
})

test('a kicked client keeps its session, and show says how it disconnected', async () => {
  await connectClient((await startHub()).url, { clientId: 'c', clean: false })
  expect(await text('clients kick c')).toBe('Kicked c; its session is kept\n')
  expect(await run('clients show c')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('an operator kicked it'),
  })
  expect(await text('sessions show c')).toMatch(/last disconnect .*an operator kicked it/)
  expect(await json('clients list')).toEqual([])
  expect(await json('sessions list --state offline')).toMatchObject([{ clientId: 'c', persistent: true }])
})

test.each([
  [{ clean: true }, 1, false, 'clean session'],
  [{ protocolVersion: 5, clean: false }, 1, false, 'Session Expiry Interval is 0'],
  [{ protocolVersion: 5, clean: true, properties: { sessionExpiryInterval: 60 } }, 1, true, 'Clean Start'],
  [{ clean: false }, 0, false, 'with QoS 0'],
  [{ clean: false }, 1, true, 'expires after 30d'],
])('a session made with %j and QoS %i: whether it queues, and why', async (options, qos, queues, why) => {
  const client = await connectClient((await startHub()).url, { clientId: 'c', ...options })
  await client.subscribeAsync('t', { qos })
  const shown = await text('sessions show c')
  expect(shown).toMatch(queues ? /queues offline +yes/ : /queues offline +no/)
  expect(shown).toContain(why)
})

test("an operator's changes to sessions survive a restart", async () => {
  const started = await startHub()
  for (const clientId of ['kept', 'gone']) await connectClient(started.url, { clientId, clean: false })
  for (const filter of ['a/#', 'b']) await run(`subscriptions add kept ${filter} --qos 1`)
  await run('subscriptions remove kept b')
  expect((await run('subscriptions remove kept b')).code).toBe(1)
  expect(await text('sessions delete gone')).toContain('Deleted the session gone')
  await started.restart()
  expect(await json('sessions list')).toMatchObject([{ clientId: 'kept' }])
  expect(await json('subscriptions list --match a/x')).toMatchObject([{ filter: 'a/#', qos: 1, trusted: false }])
  expect(await json('subscriptions list --match b')).toEqual([])
})

test('a subscription beyond the permits is delivered, with a note to the operator', async () => {
  const started = await startHub({ anonymous: { permissions: [] } })
  const client = await connectClient(started.url, { clientId: 'c' })
  expect((await run('subscriptions add c t')).stderr).toContain('beyond')
  await apiOf(started).call('publish', { topic: 't', payload: 'hi' })
  await eventually(() => expect(client.messages).toMatchObject([{ payload: 'hi' }]))
})

test('trie draws the tree, folds a wide node, and picks out what a topic matches', async () => {
  const client = await connectClient((await startHub()).url, { clientId: 'c' })
  await client.subscribeAsync(['a/+/t', 'a/#', 'a', ...Array.from({ length: 25 }, (_, index) => `wide/${index}`)])
  expect(await text('trie --match a/b/t')).toBe('a\n├─ #  c (q0)\n└─ +\n   └─ t  c (q0)\n')
  expect(await text('trie wide')).toMatch(/├─ \d+ {2}c \(q0\)\n└─ … 5 more/)
  expect(await json('trie wide')).toHaveLength(26)
})

test('a stopped listener drops its clients and refuses new ones until it is restarted', async () => {
  const { urls, port } = await startHub({ listen: ['tcp://127.0.0.1:0', 'ws://127.0.0.1:0'] })
  const [dropped] = await Promise.all(urls.map((url, index) => connectClient(url, { clientId: `c${index}` })))
  await run(`listeners stop ${port}`)
  await eventually(() => expect(dropped.connected).toBe(false))
  await expect(connectClient(urls[0])).rejects.toThrow('ECONNREFUSED')
  expect(await json('listeners list')).toMatchObject([{ state: 'stopped' }, { state: 'listening', connections: 1 }])
  await run(`listeners restart ${urls[0]}`)
  expect((await connectClient(urls[0])).connected).toBe(true)
})

test('client text cannot steer the terminal, and JSON still gives it back', async () => {
  const payload = '\x1b[2J\x9b31m\u202eevil\r\n\x7f'
  const clientId = `\u202e${'long'.repeat(60)}`
  const client = await connectClient((await startHub()).url, { clientId, protocolVersion: 5 })
  await client.subscribeAsync('t/\u2066')
  await client.publishAsync('t/\u2066', payload, { qos: 1, retain: true, properties: { contentType: '\u202e' } })
  const lines = [
    'clients list',
    `clients show ${clientId}`,
    'subscriptions list',
    'trie',
    'topics list',
    'retained show t/\u2066',
    'retained export',
  ]
  for (const output of await Promise.all(lines.flatMap((line) => [text(line), text(`${line} --json`)]))) {
    expect(output).toContain(`\\u202e${'long'.repeat(60)}`)
    expect(output.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\p{Bidi_Control}]/u)
  }
  expect(await json('retained list')).toMatchObject([{ payload, from: { clientId } }])
})

test('a long list is whole as JSON, and ends quietly when its reader leaves', async () => {
  const client = await connectClient((await startHub()).url)
  await client.subscribeAsync(Array.from({ length: 20_000 }, (_, index) => `t/${index}`))
  expect(await json('subscriptions list')).toHaveLength(20_000)
  const { child, done } = startHubctl(['subscriptions', 'list', '--json'])
  child.stdout.once('data', () => child.stdout.destroy())
  expect(await done).toMatchObject({ code: 0, stderr: '' })
})

test.skipIf(!existsSync('/dev/full'))('a trace into a full disk says so in one line', async () => {
  await startHub()
  const { done } = startProgram('sh', [
    '-c',
    '"$@" trace --json > /dev/full',
    'sh',
    process.execPath,
    join(ROOT, 'bin/run.js'),
  ])
  expect(await done).toMatchObject({ code: 1, stderr: 'error Cannot write the output: no space left on device\n' })
})

test('wrong usage exits 2, with the nearest command', async () => {
  await startHub()
  expect(await run('clinets list')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('Did you mean hubctl clients list?'),
  })
  expect(await run('retained list a#')).toMatchObject({ code: 2, stderr: expect.stringContaining('has a #') })
})

test.each([
  ['status extra', 'Unexpected argument: extra', 'See `hubctl status --help`.'],
  ['clients show', 'ID is missing', 'See `hubctl clients show --help`.'],
  ['trace --cont 1', 'Unknown flag --cont', 'Did you mean --count?'],
  ['pub t x --pasword=secret', 'Unknown flag --pasword', 'Did you mean --password?'],
  ['trace --since 5', '--since: 5 has no unit. Write 5s if you mean seconds.', 'See `hubctl trace --help`.'],
  ['pub t x --url mqtt://:1', "The broker's address: names no host", 'Write it as mqtt://HOST:PORT.'],
  [
    'status --hub edge',
    '--hub takes an http or https URL',
    "Give the broker's api.listen, such as http://127.0.0.1:8080.",
  ],
  ['clients --json', 'hubctl clients needs a second word', 'Put one of these next: kick, list, show.'],
  ['-c edge.yml serve', 'Flags go after the command', 'Start with hubctl serve.'],
])('hubctl %s reports the mistake in two lines', async (line, error, fix) => {
  expect(await run(line)).toMatchObject({ code: 2, stdout: '', stderr: `error ${error}\n  fix ${fix}\n` })
})

test.each([
  [{ NO_COLOR: '' }, true],
  [{ NO_COLOR: '1' }, false],
])('on a terminal with %o, colour is %s', async (env, coloured) => {
  // chalk asks only isTTY and TERM.
  const preload = 'data:text/javascript,import tty from "node:tty";tty.isatty=()=>true'
  const terminal = {
    ...env,
    TERM: 'xterm',
    CI: undefined,
    FORCE_COLOR: undefined,
    NODE_OPTIONS: `--import=${encodeURI(preload)}`,
  }
  const { stdout } = await hubctl(['route-test', 't', '--offline'], { env: terminal, cwd: tempFolder() })
  expect(stdout).toContain('any subscribers')
  expect(stdout.includes('\u001b[')).toBe(coloured)
})

test("store check reads the running broker's folder", async () => {
  const { folder } = await startHub()
  expect((await hubctl(['store', 'check'], { cwd: tempFolder() })).stdout).toContain(join(folder, 'data'))
})
