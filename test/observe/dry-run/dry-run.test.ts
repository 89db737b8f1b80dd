import { expect, test } from 'vitest'
import { user } from '../../plugins/support.js'
import { hubctl } from '../../support/cli.js'
import { startServe } from '../../support/hub.js'
import { connect, numbers, persistent, topics } from '../../support/raw-client.js'

const route = (source, target) => ({ source: { topic: source }, target: { topic: target } })
const dashWith = (permit, deny = []) => ({ ...user('dash'), permissions: [{ action: 'sub', permit, deny }] })

const BEFORE = {
  principals: [
    user('sensor', ['plant/#', 'old/#']),
    user('gone', ['plant/#']),
    dashWith(['#'], ['x']),
    user('viewer', [], ['#']),
  ],
  subscriptions: [route('plant/+/alarm', 'alarms/{1}')],
}
const AFTER = {
  principals: [
    user('sensor', ['plant/#', 'new/#']),
    dashWith(['#'], ['x', 'plant/+/key']),
    user('viewer', [], ['alarms/#', 'old/#']),
  ],
  subscriptions: [route('plant/+/alarm', 'alerts/{1}')],
}

test('a dry run changes nothing, and foretells what the reload then does', async () => {
  const serve = await startServe(BEFORE)
  const login = (username, more = {}) =>
    connect(serve.port, { clientId: username, username, password: 'secret', ...more })
  const [sensor, gone, dash] = await Promise.all(['sensor', 'gone', 'dash'].map((name) => login(name)))
  const viewer = await login('viewer', persistent('viewer'))
  for (const filter of ['alarms/#', 'old/#', 'idle/#']) await viewer.subscribe(filter, 0)
  await dash.subscribe('plant/#', 0)
  async function traffic() {
    await sensor.publishAll('old/1', numbers(5))
    for (const topic of ['plant/a/alarm', 'plant/b/alarm', 'plant/a/key', 'new/1']) await sensor.publish(topic, 'x')
  }
  await traffic()
  await Promise.all([viewer.take(7), dash.take(3)])

  const dryRun = async () => JSON.parse((await hubctl(['reload', '--dry-run', '--json'])).stdout)
  expect(Object.values((await dryRun()).totals)).toEqual([0, 0, 0, 0, 0, 0])
  serve.writeConfig(AFTER)
  const result = await dryRun()
  expect(result.totals).toEqual({ disconnected: 1, quiet: 3, reduced: 1, denied: 5, allowed: 1, rerouted: 2 })
  expect(result).toMatchObject({
    reloaded: false,
    disconnected: [{ clientId: 'gone' }],
    subscriptions: [
      { clientId: 'viewer', filter: 'alarms/#', effect: 'quiet', messages: { before: 2, after: 0 } },
      { clientId: 'viewer', filter: 'old/#', effect: 'quiet', messages: { before: 5, after: 0 } },
      { clientId: 'viewer', filter: 'idle/#', effect: 'quiet', why: expect.stringContaining('no sub permit') },
      { clientId: 'dash', effect: 'reduced', messages: { before: 3, after: 2 } },
    ],
    publishes: [
      { effect: 'denied', username: 'sensor', count: 5, topics: ['old/1'] },
      { effect: 'rerouted', count: 2, why: expect.stringMatching(/loses route .*alarms.*gains route .*alerts/) },
      { effect: 'allowed', count: 1, topics: ['new/1'] },
    ],
    recording: { messages: 9, unjudged: 0 },
  })
  expect((await hubctl(['reload', '--dry-run'])).stdout).toMatch(
    /1 client would be disconnected.*gone.*3 subscriptions would go quiet.*5 recorded publishes would be denied.*Not covered/s,
  )

  await traffic()
  await Promise.all([viewer.take(7), dash.take(3), gone.ping()])
  await hubctl(['reload'])
  await gone.closed()
  await traffic()
  expect(topics(await dash.take(2))).toEqual(['plant/a/alarm', 'plant/b/alarm'])
  await Promise.all([viewer.expectNothing(), dash.expectNothing()])
  expect(Object.values((await dryRun()).totals)).toEqual([0, 0, 0, 0, 0, 0])

  serve.writeConfig({ principals: 'nobody' })
  expect(await hubctl(['reload', '--dry-run'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('principals'),
  })
})

test("it counts a change in the topic that a bridge's rule sends under", async () => {
  const sending = (rule) => ({ bridges: [{ name: 'up', url: 'mqtt://127.0.0.1:1', out: [{ topic: 't/#', ...rule }] }] })
  const serve = await startServe(sending({ prefix: 'site1/' }))
  const client = await connect(serve.port)
  for (const topic of ['t/a', 't/b']) await client.publish(topic, 'x', { qos: 1 })
  async function publishesWith(rule) {
    serve.writeConfig(sending(rule))
    return JSON.parse((await hubctl(['reload', '--dry-run', '--json'])).stdout).publishes
  }
  expect(await publishesWith({ target: 'site1/t/{1}' })).toEqual([])
  expect(await publishesWith({ prefix: 'site1' })).toMatchObject([
    { count: 2, why: 'loses bridge up (qos 1, as site1/t/#); gains bridge up (qos 1, as site1t/#)' },
  ])
})
