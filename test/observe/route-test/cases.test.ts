import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { startEmbedded, user } from '../../plugins/support.js'
import { apiOf } from '../../support/api.js'
import { hubctl, ROOT, tempFolder } from '../../support/cli.js'
import { startHub } from '../../support/hub.js'
import { connect } from '../../support/raw-client.js'

const PLANT = join(ROOT, 'fixtures/configs/plant.yml')

function testFile(...cases) {
  const file = join(tempFolder(), 'cases.yml')
  writeFileSync(file, `config: ${PLANT}\ncases:\n${cases.map((each) => `  - {${each}}\n`).join('')}`)
  return file
}

describe('route-test --subscribe', () => {
  it.each(['refuse', 'accept'])(
    'predicts SUBACK and the retained messages, with widerFilter: %s',
    async (widerFilter) => {
      const permissions = [{ action: 'sub', permit: ['a/#', 'b/+', '%c/c'], deny: ['a/b/#', 'b/b'] }]
      const running = await startHub({
        access: { widerFilter },
        principals: [{ username: 'u', password: 'secret', permissions }],
      })
      const api = apiOf(running)
      for (const topic of ['a', 'a/a', 'a/b', 'a/b/c', 'b/a', 'b/b', 'c/c'])
        await api.call('publish', { topic, payload: 'x', retain: true })
      const filters = fc
        .tuple(fc.array(fc.constantFrom('a', 'b', 'c', '+'), { minLength: 1, maxLength: 3 }), fc.constantFrom('', '/#'))
        .map(([levels, end]) => levels.join('/') + end)
      const property = fc.asyncProperty(filters, async (filter) => {
        const answer = await api.call('route-test.subscribe', { filter, user: 'u', client: 'c' })
        const client = await connect(running.port, { clientId: 'c', username: 'u', password: 'secret' })
        client.send({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic: filter, qos: 0 }] })
        expect((await client.next('suback')).granted).toEqual([answer.allowed ? 0 : 0x87])
        await client.take(answer.retained?.sent ?? 0)
        await client.expectNothing()
        client.disconnect()
        await client.closed()
      })
      await fc.assert(property, { seed: 1, numRuns: 60 })
    },
  )

  it('names the permit and the routes, or who may subscribe, and exits 1 on a refusal', async () => {
    const ask = (...args) => hubctl(['route-test', '--subscribe', '--offline', '--config', PLANT, ...args])
    expect(await ask('alarms/#', '--user', 'dashboard')).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/✓ permit # \(line 18\).*route plant\/\+\/alarm → alarms\/\{1\} \(line 23\)/s),
    })
    expect((await ask('cmd/line1/#')).stdout).toMatch(/may subscribe.*sensor .*client id is line1.*dashboard/s)
    expect(await ask('plant/#', '--anonymous')).toMatchObject({ code: 1, stdout: expect.stringContaining('denied') })
    expect(await ask('a/#/b')).toMatchObject({ code: 2 })
  })
})

describe('hubctl test', () => {
  it('passes the example, with no broker', async () => {
    const run = await hubctl(['test', 'fixtures/tests/plant.yml'], { cwd: ROOT })
    expect(run).toMatchObject({ code: 0, stdout: expect.stringContaining('7 passed, 0 failed') })
  })

  it('shows the tree and the deciding line of each failure', async () => {
    const file = testFile(
      'user: sensor, client: a, publish: plant/b/temp, expect: allowed',
      'user: sensor, publish: plant/a/alarm, expect: allowed, copies: [alarms/a, other]',
      'user: dashboard, receive: plant/a/keys/k, expect: allowed',
      'user: sensr, publish: t, expect: denied',
    )
    const { code, stdout } = await hubctl(['test', file])
    expect(code).toBe(1)
    expect(stdout).toMatch(/cases.yml:3 +sensor as a publishes to plant\/b\/temp\n +expected allowed.*plant.yml:12/s)
    expect(stdout).toMatch(/expected a copy on other.*\n.*did not expect the copy on public\/alarms \(line 24\)/)
    expect(stdout).toMatch(/↳ alarms\/a/)
    expect(stdout).toMatch(/cases.yml:5 .*deny plant\/\+\/keys\/# \(line 18\)/s)
    expect(stdout).toMatch(/\? .*cases.yml:6 .*no principal has the user name sensr\n1 passed, 3 failed/)
  })

  it('names every mistake in a file, and tests nothing', async () => {
    const file = testFile(
      'user: a, publsh: t, expect: allowed',
      'publish: a/#, expect: denied',
      'subscribe: t, expect: denied, copies: []',
      'user: a, expect: denied',
      'publish: t',
    )
    const { code, stdout, stderr } = await hubctl(['test', file])
    expect({ code, stdout }).toEqual({ code: 1, stdout: '' })
    expect(stderr).toMatch(/:3:.*Did you mean publish.*:4:.*:5:.*only goes with publish.*:6:.*one of.*:7:.*is missing/s)
    expect(await hubctl(['test', testFile()])).toMatchObject({ code: 1, stdout: '' })
  })
})

it('a role can be tested for a user who is not in the config, and those with a token count as subscribers', async () => {
  const hub = await startEmbedded({
    roles: { device: { permissions: ['pub', 'sub'].map((action) => ({ action, permit: ['dev/%u/#', 'all'] })) } },
    jwt: { secret: 'a-secret-that-is-long-enough-to-sign-with', role: 'device' },
  })
  const { passed } = await hub.test([
    { user: 'd1', role: 'device', publish: 'dev/d1/t', expect: 'allowed' },
    { user: 'd1', role: 'device', subscribe: 'dev/d2/#', expect: 'denied' },
  ])
  expect(passed).toBe(2)
  await expect(hub.test([{ user: 'd1', role: 'devise', publish: 't', expect: 'denied' }])).rejects.toThrow('no role')
  expect((await hub.subscribeTest({ filter: 'all' })).subscribers).toMatchObject([{ kind: 'token' }])
})

it("an embedded hub answers the same, with each listener's own rules", async () => {
  const hub = await startEmbedded({
    listen: ['tcp://127.0.0.1:0', { url: 'ws://127.0.0.1:0', realm: 'lobby' }],
    principals: [user('ann', ['a/#'], ['b'])],
    realms: [{ name: 'lobby', anonymous: { permissions: [{ action: 'sub', permit: ['news'] }] } }],
  })
  expect(await hub.routeTest({ topic: 'b', user: 'ann' })).toMatchObject({ allowed: false })
  expect(await hub.subscribeTest({ filter: 'b', user: 'ann' })).toMatchObject({ allowed: true, gets: 'all' })
  const result = await hub.test([
    { listener: 'ws://127.0.0.1:0', subscribe: 'news', expect: 'allowed' },
    { listener: 'tcp://127.0.0.1:0', subscribe: 'news', expect: 'denied' },
    { user: 'ann', publish: 'a/1', expect: 'denied' },
  ])
  expect(result.cases.map(({ passed }) => passed)).toEqual([true, true, false])
  await expect(hub.test([{ publish: 't' }])).rejects.toThrow('cases[0].expect: is missing')
})
