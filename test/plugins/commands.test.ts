import { createHash } from 'node:crypto'
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, it } from 'vitest'
import { hubctl, startHubctl, tempFolder } from '../support/cli.js'
import { connectClient, eventually, startHub, startServe } from '../support/hub.js'
import { startWithPlugin } from './support.js'

const jsonOf = async (...args) => JSON.parse((await hubctl([...args, '--json'])).stdout)

it('hubctl metrics shows the figures, as text, as JSON and for Prometheus', async () => {
  await connectClient((await startHub()).url)
  expect((await hubctl(['metrics', 'clients/'])).stdout).toMatch(/^STAT +VALUE\nclients\/count +1\nclients\/max +1\n$/)
  expect(await jsonOf('metrics')).toMatchObject({ stats: { 'clients/count': 1 }, metrics: { 'packets/connect': 1 } })
  expect((await hubctl(['metrics', '--prometheus'])).stdout).toContain('\nhubctl_clients 1\n')
  expect(await hubctl(['metrics', 'nonsense'])).toMatchObject({ code: 1, stdout: '' })
})

it('hubctl alarms shows what is up, as harmless text', async () => {
  const { alarms } = (await startHub()).hub.monitor
  for (const id of ['old', 'evil\x1b[2J']) alarms.raise(id, { severity: 'warning', title: 'Down', summary: id })
  alarms.clear('old')
  const { stdout } = await hubctl(['alarms'])
  expect(stdout).toContain('warning Down (evil\\u001b[2J, raised')
  expect(stdout).not.toMatch(/\(old,/)
  expect(await jsonOf('alarms', '--all')).toContainEqual(
    expect.objectContaining({ id: 'old', clearedAt: expect.any(String) }),
  )
})

describe('hubctl plugins', () => {
  const sourceOf = (version) =>
    `export const version = '${version}'\nexport default (hub) => hub.hooks.add('client.connected', () => {})`

  it('lists, unloads and loads what the config names: a file, CommonJS or a package', async () => {
    const folder = tempFolder()
    const write = (name, text) => writeFileSync(join(folder, name), text)
    mkdirSync(join(folder, 'node_modules/hubctl-extra'), { recursive: true })
    write('node_modules/hubctl-extra/package.json', '{"type": "module", "exports": "./main.js"}')
    write('node_modules/hubctl-extra/main.js', sourceOf('9'))
    write('mine.mjs', sourceOf('1'))
    write('old.cjs', 'module.exports = () => {}')
    await startServe({ plugins: ['./mine.mjs', 'old.cjs', 'hubctl-extra'].map((module) => ({ module })) }, { folder })
    expect((await hubctl(['plugins', 'unload', 'mine'])).stdout).toBe('The plugin mine is unloaded.\n')
    expect(await hubctl(['plugins', 'unload', 'mine'])).toMatchObject({ code: 1 })
    expect((await hubctl(['plugins', 'list'])).stdout).toMatch(
      /mine +unloaded.*\nold +loaded.*\nhubctl-extra +loaded +9/,
    )
    write('mine.mjs', sourceOf('2'))
    write('old.cjs', "module.exports = (hub) => hub.hooks.add('message.acked', () => {})")
    expect(await jsonOf('plugins', 'load', 'mine')).toMatchObject({ state: 'loaded', version: '2' })
    expect(await jsonOf('plugins', 'load', 'old')).toMatchObject({ hooks: ['message.acked'] })
    const stranger = await hubctl(['plugins', 'load', join(folder, 'mine.mjs')])
    expect(stranger).toMatchObject({ code: 1, stderr: expect.stringContaining('The config names no plugin') })
  })

  it.each([
    ['export default (', /Unexpected end of input\n.*node --check/],
    ['export const plugin = () => {}', /its default export is not a function/],
    ['export default () => {\n  setInterval(() => {}, 1000)\n  throw new Error("no key")\n}', /no key\n.*bad\.mjs:3/],
    ['import "./missing.mjs"', /Cannot find module .*missing\.mjs/],
  ])('serve does not start with %j', async (source, why) => {
    const cwd = tempFolder()
    writeFileSync(join(cwd, 'bad.mjs'), source)
    writeFileSync(
      join(cwd, 'hubctl.yml'),
      "listen: ['tcp://127.0.0.1:0']\nstorage: {dir: data}\nplugins: [{module: bad.mjs}]",
    )
    const { code, stderr } = await hubctl(['serve'], { cwd })
    expect(code).toBe(1)
    expect(stderr).toMatch(/The plugin bad .* failed to load/)
    expect(stderr).toMatch(why)
  })
})

it('trace and route-test name the plugin that takes part in the decision', async () => {
  const { url } = await startWithPlugin((hub) => hub.hooks.add('message.publish', () => ({ stop: 'it is junk' })))
  const trace = startHubctl(['trace', 'junk', '--json', '--count', '1'])
  await eventually(() => expect(trace.output.stdout).toContain('attached'))
  await (await connectClient(url)).publishAsync('junk', '')
  expect((await trace.done).stdout).toMatch(/"outcome":"dropped".*probe.*it is junk/)
  expect((await hubctl(['route-test', 'junk'])).stdout).toContain('plugin probe')
})

it('Prometheus can scrape the HTTP API, with a token', async () => {
  const token = 'a-token-for-scraping'
  const tokens = [createHash('sha256').update(token).digest('hex')]
  const { hub } = await startHub({ api: { listen: 'http://127.0.0.1:0', tokens } })
  const url = new URL('/metrics', hub.api.url)
  expect((await fetch(url)).status).toBe(401)
  const response = await fetch(url, { headers: { authorization: `Bearer ${token}` } })
  expect(response.headers.get('content-type')).toContain('text/plain; version=0.0.4')
  expect(await response.text()).toContain('\nhubctl_clients 0\n')
})

it('serve survives an unhandled rejection in a plugin', async () => {
  const folder = tempFolder()
  const plugin =
    "export default (hub) => hub.hooks.add('client.connected', () => void Promise.reject(new Error('stray')))"
  writeFileSync(join(folder, 'careless.mjs'), plugin)
  const { url, output } = await startServe({ plugins: [{ module: './careless.mjs' }] }, { folder })
  const client = await connectClient(url)
  await eventually(() => expect(output.stderr).toMatch(/nothing was waiting for it.*stray/s))
  expect(await client.subscribeAsync('t')).toMatchObject([{ qos: 0 }])
})
