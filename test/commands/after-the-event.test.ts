import { readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { expect, it } from 'vitest'
import { login, PRINCIPALS, route } from '../observe/trace/support.js'
import { apiOf } from '../support/api.js'
import { hubctl, tempFolder } from '../support/cli.js'
import { eventually, startHub, startServe } from '../support/hub.js'
import { connect, persistent } from '../support/raw-client.js'
import { KEY, openTop } from '../ui/top/support.js'

const CONFIG = { principals: PRINCIPALS, subscriptions: [route('plant/+/t', 'all/{1}')] }
const jsonLines = ({ stdout }) =>
  stdout
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line))
const payloadsOf = (result) => jsonLines(result).flatMap(({ type, payload }) => (type === 'message' ? [payload] : []))

/** A night with a routed message, a retained command, a denied publish and a subscriber that was kicked. */
async function night(port, kick) {
  const archive = await connect(port, login('dash', 'archive', persistent('archive')))
  await archive.subscribe('all/#')
  await archive.publish('cmnd/relay', 'private-on', { retain: true })
  await kick()
  const sensor = await connect(port, login('sensor', 'a'))
  await sensor.publish('plant/a/t', 'private-21', { properties: { userProperties: { site: 'private-site' } } })
  await sensor.publish('plant/b/t', 'private-denied')
}

it('after kill -9, the data folder answers, and then the restarted broker', async () => {
  const first = await startServe(CONFIG)
  await night(first.port, () => hubctl(['clients', 'kick', 'archive']))
  await connect(first.port, login('dash', 'cut-off', persistent('cut-off')))
  const ask = (...args) => hubctl([...args, '--config', first.file])
  const question = ['trace', 'plant/#', '--since', '1h', '--until', 'now', '--json']
  // A question has the broker write what it holds.
  const before = await ask(...question)
  expect((await hubctl(['doctor', '--from', join(first.folder, 'data')])).stderr).toContain('is running on')
  first.child.kill('SIGKILL')
  await first.done

  const bundle = join(first.folder, 'stopped.bundle')
  const [trace, doctor, live, top] = await Promise.all([
    ask(...question),
    ask('doctor', '--since', '1h'),
    ask('doctor'),
    hubctl(['top', '--from', join(first.folder, 'data')]),
    ask('bundle', bundle),
  ])
  expect(payloadsOf(before)).toEqual(['private-21', 'private-21', 'private-denied'])
  expect(payloadsOf(trace)).toEqual(payloadsOf(before))
  expect(jsonLines(trace).at(-1)).toMatchObject({ type: 'gap', reason: 'down' })
  expect(doctor.code).toBe(1)
  expect(doctor.stdout).toMatch(/broker-stopped.*denied-publish.*retained-command.*the broker was down/s)
  expect(live.stderr).toContain('No broker is serving')
  expect(top.stdout).toMatch(/as of.*plant\/a\/t/s)
  expect(payloadsOf(await hubctl([...question, '--from', bundle]))).toEqual(payloadsOf(before))

  await startServe(CONFIG, { folder: first.folder })
  const [again, kicked, cutOff] = await Promise.all([
    ask('doctor', '--since', '12h'),
    ask('sessions', 'show', 'archive'),
    ask('sessions', 'show', 'cut-off'),
  ])
  expect(again.stdout).toMatch(/unclean-restart.*denied-publish.*had not started.*the broker was down/s)
  expect(kicked.stdout).toMatch(/last disconnect .*an operator kicked it/)
  expect(cutOff.stdout).toMatch(/last disconnect +not recorded/)
})

it("a bundle gives the broker's answers without it, has no secrets, and can be replayed", async () => {
  const running = await startHub(CONFIG)
  const api = apiOf(running)
  await night(running.port, () => api.call('clients.kick', { clientId: 'archive' }))
  const [whole, bare] = ['whole', 'bare'].map((name) => join(tempFolder(), name))
  const questions = [
    ['doctor'],
    ['trace', 'all/#', '--until', 'now'],
    ['trace', '--client', 'a', '--problems', '--until', 'now'],
  ]
  const askAll = (...flags) =>
    Promise.all(questions.map(async (args) => (await hubctl([...args, '--json', ...flags])).stdout))
  const [answers, made] = await Promise.all([
    askAll(),
    hubctl(['bundle', whole]),
    hubctl(['bundle', bare, '--no-payloads']),
  ])
  await running.hub.stop()

  expect(made.stdout).toContain('4 messages with payloads, 2 sessions, 2 findings')
  expect(statSync(whole).mode & 0o777).toBe(0o600)
  const parsed = (texts) => texts.map((stdout) => jsonLines({ stdout }))
  expect(parsed(await askAll('--from', whole))).toEqual(parsed(answers))
  const [wholeText, bareText] = [whole, bare].map((file) => gunzipSync(readFileSync(file)).toString())
  expect(wholeText).toContain('plant/%c/#')
  expect(wholeText).not.toContain('s3cret')
  expect(bareText).toContain('plant/a/t')
  expect(bareText).not.toContain('private')
  expect((await hubctl(['top', '--from', whole])).stdout).toMatch(
    /as of.*\na +sensor +127\.0\.0\.1 .* 0\/\d+ .*cmnd\/relay.*private-on/s,
  )

  const staging = await startHub()
  const watcher = await connect(staging.port)
  await watcher.subscribe('#')
  expect((await hubctl(['replay', whole, '--speed', 'max'])).stdout).toContain('Published 2 messages')
  expect((await watcher.take(2)).map(({ topic }) => topic)).toEqual(['cmnd/relay', 'plant/a/t'])
  expect((await hubctl(['replay', bare])).stderr).toContain('whose payload was not recorded whole')
})

it.each([
  [{ exclude: ['secret/#'] }, ['open-value']],
  [{ payloads: false }, []],
])("a bundle's state has nothing that %j keeps off the disk", async (recorder, shown) => {
  const subscriptions = [route('secret/+/#', 'copy/of-{1}/{2}'), route('in/+', 'secret/{1}'), route('in/+', 'twin/{1}')]
  const { port } = await startHub({ recorder, subscriptions })
  const client = await connect(port)
  for (const topic of ['secret/door/set', 'in/a']) await client.publish(topic, 'hidden-value', { retain: true })
  await client.publish('open/set', 'open-value', { retain: true })
  const file = join(tempFolder(), 'bundle')
  const { stdout } = await hubctl(['bundle', file])
  const text = gunzipSync(readFileSync(file)).toString()
  expect([...new Set(text.match(/\w+-value/g))]).toEqual(shown)
  expect(text).toContain('A command is retained on open/set')
  expect(text.includes('door')).toBe(recorder.exclude === undefined)
  expect(stdout.match(/leaves out (.*)\./)?.[1]).toBe(recorder.exclude && '6 topics and 1 finding')
})

it('says so when --until lies before the recording, or is still to come', async () => {
  await startHub()
  const file = join(tempFolder(), 'bundle')
  await hubctl(['bundle', file])
  const [running, saved, future] = await Promise.all([
    hubctl(['trace', '--until', '1h']),
    hubctl(['trace', '--until', '1h', '--from', file]),
    hubctl(['trace', '--since', '1h', '--until', '2999-01-01']),
  ])
  for (const { stdout } of [running, saved]) expect(stdout).toContain('the recording had not started')
  expect(future.stderr).toContain('--until is still to come')
})

it("top's topics have their last values after a restart", async () => {
  const first = await startHub()
  const client = await connect(first.port)
  for (const value of ['older-value', 'last-value']) await client.publish('quiet', value)
  await client.publish('busy/a', 'before')
  const second = await first.restart()
  await (await connect(second.port)).publish('busy/a', 'after')
  const { items } = await apiOf(second).call('topics.search', { search: 'busy' })
  expect(items).toMatchObject([{ topic: 'busy/a', count: 1, recent: { payload: 'after' } }])
  const top = await openTop(second)
  top.press('4')
  expect(await top.sees('last-value')).toMatch(/quiet.*last-value/)
})

it("top's flow scrolls back past a restart", async () => {
  const first = await startHub()
  await (await connect(first.port)).publish('before/the/restart', 'x')
  const second = await first.restart()
  await (await connect(second.port)).publishAll('after', Array(500).fill('y'))
  const top = await openTop(second)
  top.press('5')
  await top.sees('after')
  await eventually(async () => {
    top.press(KEY.HOME)
    expect(await top.sees('paused')).toMatch(/before\/the\/restart.*the broker stopped/s)
  })
})
