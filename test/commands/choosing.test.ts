import { expect, test } from 'vitest'
import { subscriber } from '../bridge/support.js'
import { hubctl } from '../support/cli.js'
import { startHub } from '../support/hub.js'
import { texts } from '../support/raw-client.js'

const run = (line) => hubctl(line.split(' '))
const failure = (code, text) => ({ code, stderr: expect.stringContaining(text) })

test('clients and store pick one of two brokers by name, and never another in its place', async () => {
  const first = await subscriber(await startHub({ name: 'first' }), '#')
  expect(await run('pub t wrong --node second')).toMatchObject(failure(1, 'No broker named second'))
  const hub = await startHub({ name: 'second' })
  const second = await subscriber(hub, '#')
  expect(await run('pub t unclear')).toMatchObject(failure(1, '2 brokers are running'))
  await run('pub t right --node second')
  expect(texts(await second.receive())).toEqual(['right'])
  await first.expectNothing()
  expect((await run('store check --node second')).stdout).toContain(hub.broker.config.storage.dir)
})

test('a command that has no --hub says what to use', async () => {
  expect(await run('sub t --hub http://edge:8080')).toMatchObject(failure(2, '--url mqtt://HOST:PORT'))
  expect(await run('store check --hub=http://edge:8080')).toMatchObject(failure(2, "on the broker's machine"))
})

test('a malformed --listen is wrong usage', async () => {
  expect(await run('serve --listen 1883')).toMatchObject(failure(2, '--listen: is not a URL'))
})
