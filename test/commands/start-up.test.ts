import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { hubctl, tempFolder } from '../support/cli.js'
import { startHub, startServe } from '../support/hub.js'

const packageUrl = (name) => new URL(`../../node_modules/${name}/`, import.meta.url).href
const BROKER = new URL('../../dist/src/broker/broker.js', import.meta.url).href
const SESSION = new URL('../../dist/src/broker/session/session.js', import.meta.url).href
const SLOW_TO_LOAD = [BROKER, SESSION, ...['zod', 'ink', 'lmdb', 'pino', 'ws', 'string-width-8'].map(packageUrl)]

/** Which of the slow modules a command loads. */
async function slowModulesOf(line) {
  const folder = tempFolder()
  expect(await hubctl(line.split(' '), { env: { NODE_V8_COVERAGE: folder } })).toMatchObject({ code: 0 })
  const { result } = JSON.parse(readFileSync(join(folder, readdirSync(folder)[0]), 'utf8'))
  expect(result).toContainEqual(expect.objectContaining({ url: expect.stringContaining('ui/main.js') }))
  return SLOW_TO_LOAD.filter((prefix) => result.some(({ url }) => url.startsWith(prefix)))
}

test.each(['status', 'listeners list', 'pub t 1', 'sub t --timeout 0', 'trace --timeout 0'])(
  '%s loads only what it needs',
  async (line) => {
    await startHub()
    expect(await slowModulesOf(line)).toEqual([])
  },
)

test('the check can fail: the slow modules exist, and are seen when a command does load them', async () => {
  expect(SLOW_TO_LOAD.filter((url) => !existsSync(new URL(url)))).toEqual([])
  expect(await slowModulesOf('route-test t --offline')).toEqual([BROKER, SESSION, packageUrl('zod')])
})

test('serve loads no library that only a client, a question or a setting needs', async () => {
  const folder = tempFolder()
  const serve = await startServe({}, { env: { NODE_V8_COVERAGE: folder } })
  serve.child.kill('SIGTERM')
  await serve.done
  const coverage = readdirSync(folder)
    .map((file) => readFileSync(join(folder, file), 'utf8'))
    .join()
  const libraries = ['pino', 'mqtt-packet', 'ink', 'ws', 'jose', 'protobufjs', 'cborg', 'hash-wasm', '@nats-io']
  expect(libraries.filter((name) => coverage.includes(`/node_modules/${name}/`))).toEqual(['pino'])
})
