import { expect, test } from 'vitest'
import { apiOf } from '../../support/api.js'
import { connectClient, startHub } from '../../support/hub.js'
import { expectHealthy, printed } from './support.js'

/** Real time adds little to this. */
const PERIOD_MS = 600_000

async function publishEvery(started, client, payloads) {
  for (const payload of payloads) {
    await client.publishAsync('boiler', payload, { qos: 1 })
    started.clock.skipped.wall += PERIOD_MS
  }
}

test('a topic that stops is found from the recording, after a restart, until it is back', async () => {
  const first = await startHub({ recorder: { exclude: ['secret'] } })
  await publishEvery(first, await connectClient(first.url, { clientId: 'sensor' }), Array(20).fill('1'))
  await expectHealthy(first)
  const second = await first.restart(undefined, 10 * PERIOD_MS)
  await expectHealthy(second)
  const other = await connectClient(second.url)
  second.clock.skipped.wall += 5 * PERIOD_MS
  await other.publishAsync('secret', '1', { qos: 1 })
  expect(await printed('doctor')).toMatch(
    /went-silent.*boiler came every 10 min until [\d: -]+ UTC\S*, and nothing since/s,
  )
  await publishEvery(second, other, ['1'])
  await expectHealthy(second)
})

test('a field that turns into text is found, until it turns back', async () => {
  const started = await startHub()
  const client = await connectClient(started.url)
  await publishEvery(started, client, [...Array(20).fill('{"temp":21}'), ...Array(3).fill('{"temp":"21"}')])
  expect(await apiOf(started).call('doctor', {})).toMatchObject([
    { code: 'payload-changed', summary: expect.stringMatching(/`temp` was a number until .*, and is text since/) },
  ])
  await publishEvery(started, client, ['{"temp":21}'])
  await expectHealthy(started)
})
