import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { apiOf } from '../../support/api.js'
import { hubctl, ROOT, tempFolder } from '../../support/cli.js'
import { eventually, startHub, startServe } from '../../support/hub.js'
import { connect, persistent } from '../../support/raw-client.js'
import { login, PRINCIPALS, route, startTraceCommand } from '../trace/support.js'

const PLANT = join(ROOT, 'fixtures/configs/plant.yml')

it('predicts exactly who gets a real publish, on which topic and at what QoS', async () => {
  const permissions = [
    { action: 'pub', permit: ['a/#', 'b/+', '+'], deny: ['a/a/a'] },
    { action: 'sub', permit: ['#'], deny: ['b/b', 'r/a'] },
  ]
  const subscriptions = [
    route('a/+', 'r/{1}'),
    route('+/b', 's', { qos: 1 }),
    route('r/#', 's'),
    route('s', 'u', { qos: 0 }),
  ]
  const running = await startHub({ principals: [{ username: 'u', password: 's3cret', permissions }], subscriptions })
  const api = apiOf(running)
  const qos = fc.constantFrom(0, 1, 2)
  const path = (...levels) =>
    fc.array(fc.constantFrom(...levels), { minLength: 1, maxLength: 3 }).map((parts) => parts.join('/'))
  const filter = fc.tuple(
    fc.constantFrom('', '', '$share/g/'),
    path('a', 'b', 'r', 's', 'u', '+', '+'),
    fc.constantFrom('', '/#'),
  )
  const wishes = fc.array(fc.record({ client: fc.nat(2), filter, qos, nl: fc.boolean() }), {
    minLength: 2,
    maxLength: 8,
  })
  const property = fc.asyncProperty(
    wishes,
    fc.array(fc.tuple(path('a', 'b'), qos), { minLength: 4 }),
    async (wanted, publishes) => {
      const clients = await Promise.all(['c0', 'c1', 'c2'].map((id) => connect(running.port, login('u', id))))
      for (const { client, filter, qos, nl } of wanted)
        await clients[client].subscribe(filter.join(''), qos, { nl: nl && filter[0] === '' })
      for (const [topic, qos] of publishes) {
        const { allowed, hops } = await api.call('route-test', { topic, qos, user: 'u', client: 'c0' })
        const ack = await clients[0].publish(topic, 'x', { qos })
        for (const client of clients) await client.ping()
        const foretold = hops.flatMap(({ topic, deliveries }) =>
          deliveries
            .filter(({ outcome }) => outcome === 'sent')
            .map(({ clientId, qos }) => `${clientId} ${topic} ${qos}`),
        )
        const got = clients.flatMap(({ clientId, packets }) =>
          packets.splice(0).map(({ topic, qos }) => `${clientId} ${topic} ${qos}`),
        )
        expect(got.sort()).toEqual(foretold.sort())
        if (qos > 0) expect(ack.reasonCode !== 0x87).toBe(allowed)
      }
      for (const client of clients) await client.disconnect()
    },
  )
  await fc.assert(property, { seed: 3, numRuns: 40 })
})

it('sends, queues and retains nothing', async () => {
  const running = await startHub()
  const [here, away] = [
    await connect(running.port, { clientId: 'here' }),
    await connect(running.port, persistent('away')),
  ]
  for (const client of [here, away]) await client.subscribe('t')
  await away.disconnect()
  const { hops } = await apiOf(running).call('route-test', { topic: 't', qos: 1, retain: true })
  expect(hops[0].deliveries).toMatchObject([
    { clientId: 'here', outcome: 'sent' },
    { clientId: 'away', outcome: 'queued', waiting: 'offline' },
  ])
  await here.expectNothing()
  expect([running.broker.retained.count, running.broker.sessions.get('away').deliveryQueue.queued.length]).toEqual([
    0, 0,
  ])
})

it.each([
  [
    'home/Kitchen/TEMP',
    'home/kitchen/temp',
    ['letter case: the topic has "Kitchen" where the filter has "kitchen"', '"TEMP"'],
  ],
  ['/home/a', 'home/+', ['the topic has a leading slash']],
  ['home/a', '/home/#', ['the filter has a leading slash']],
  ['home/a/', 'home/a', ['the topic has a trailing slash']],
  ['home/a', 'home/a/', ['the filter has a trailing slash']],
  ['home//a', 'home/a', ['the topic has a doubled slash']],
  ['home/a ', '+/a', ['a space: the topic has "a " where the filter has "a"']],
  ['home/a\u00a0', 'home/a', ['"a\\u00a0"']],
  ['cafe\u0301', 'caf\u00e9', ['an accent is encoded another way']],
  ['home/temprature', 'home/temperature', ['the topic has "temprature" where the filter has "temperature"']],
  ['home/a/b', 'home/+', ['the topic goes on with "/b"']],
  ['home', 'home/+', ['the filter has one more level']],
  ['$aws/a', '#', ['does not match a topic that begins with $']],
])('says how %j misses %j', async (topic, filter, differences) => {
  const running = await startHub()
  const client = await connect(running.port, { clientId: 'dash' })
  for (const each of ['garden/pump', filter]) await client.subscribe(each)
  expect((await apiOf(running).call('route-test', { topic })).nearest).toMatchObject([
    {
      topic,
      filter,
      wantedBy: 'dash',
      differences: differences.map((words) => ({ words: expect.stringContaining(words) })),
    },
  ])
})

describe('hubctl route-test', () => {
  it("asks the running broker, with a connected client's own permits", async () => {
    const { port } = await startHub({ name: 'n1', principals: PRINCIPALS })
    await connect(port, login('sensor', 'a'))
    await (await connect(port, login('dash', 'wall'))).subscribe('plant/#')
    const allowed = await hubctl(['route-test', 'plant/a/t', '--client', 'a'])
    expect(allowed).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/→ wall .* would be sent\nFrom the running broker n1/),
    })
    expect((await hubctl(['route-test', 'plant/b/t', '--client', 'a'])).code).toBe(1)
    const offline = await hubctl(['route-test', 'plant/a/t', '--offline', '--json'], { cwd: tempFolder() })
    expect(JSON.parse(offline.stdout)).toMatchObject({ source: 'config', hops: [{ deliveries: [] }] })
  })

  it.each([
    ['Plant/a', 'the nearest is permit plant/%c/# (line 12), of sensor'],
    ['cmnd/a', 'the nearest is permit cmd/# (line 17), of dashboard'],
    ['$SYS/a', 'only the broker publishes under $SYS'],
  ])('says why nobody may publish to %s', async (topic, why) => {
    const { stdout } = await hubctl(['route-test', topic, '--config', PLANT])
    expect(stdout).toContain(`no client may publish here: ${why}\n`)
  })

  it('reads the config when no broker runs, and cites its lines', async () => {
    expect((await hubctl(['route-test', 'plant/a/alarm', '--qos', '1', '--config', PLANT])).stdout).toBe(
      [
        'plant/a/alarm  qos 1',
        '├─ ✓ may publish here: sensor with client id a  permit plant/%c/# (line 12)',
        '└─ ↳ alarms/a  route plant/+/alarm → alarms/{1} (line 23)',
        '   └─ ↳ public/alarms  qos 0  route alarms/+ → public/alarms (line 24)',
        '      └─ any subscribers to this topic',
        `From the config file ${PLANT}, not a running broker, so no client's subscriptions show.\n`,
      ].join('\n'),
    )
  })

  it.each([
    [['--user', 'sensor'], 0, 'permit plant/%c/# (line 12), if the client id is a'],
    [['--user', 'sensor', '--client', 'b'], 1, 'which for this client is plant/b/#'],
    [['--user', 'dashboard'], 1, 'denied: no pub permit of dashboard matches; the nearest is permit cmd/# (line 17)'],
    [['--user', 'nobody'], 1, 'no principal has the user name nobody'],
  ])('with %j exits %i', async (args, code, words) => {
    const run = await hubctl(['route-test', 'plant/a/t', '--config', PLANT, ...args])
    expect(run).toMatchObject({ code, stdout: expect.stringContaining(words) })
  })

  it("shows a bridge's out rules offline, and leaves the data folder alone", async () => {
    const cwd = tempFolder()
    const bridge = "{name: cloud, url: 'mqtt://127.0.0.1:1', out: [{topic: 'plant/#'}]}"
    writeFileSync(join(cwd, 'hubctl.yml'), `storage: {dir: data}\nbridges: [${bridge}]\n`)
    expect((await hubctl(['route-test', 'plant/a', '--qos', '1'], { cwd })).stdout).toMatch(
      /→ bridge cloud {2}plant\/# qos 1 {2}would be sent/,
    )
    expect(existsSync(join(cwd, 'data'))).toBe(false)
  })

  it("names the topic that a bridge's first matching rule gives it at the other broker", async () => {
    const cwd = tempFolder()
    const out = "[{topic: 'plant/+/temp', target: 'temps/{1}'}, {topic: 'plant/#', prefix: $aws/rules/x/}]"
    writeFileSync(join(cwd, 'hubctl.yml'), `bridges: [{name: cloud, url: 'mqtt://127.0.0.1:1', out: ${out}}]\n`)
    const answerFor = async (topic) => (await hubctl(['route-test', topic], { cwd })).stdout
    expect(await answerFor('plant/a/temp')).toContain('would be sent as temps/a\n')
    expect(await answerFor('plant/a')).toContain('would be sent as $aws/rules/x/plant/a\n')
  })

  it('refuses a filter in place of a topic', async () => {
    expect(await hubctl(['route-test', 'a/#'])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('contains a wildcard'),
    })
  })
})

it('names the line of the deny that blocks a delivery, as trace does', async () => {
  const { port, file } = await startServe({ principals: PRINCIPALS })
  const line = readFileSync(file, 'utf8').split('plant/+/keys')[0].split('\n').length
  const words = `deny plant/+/keys (line ${line})`
  const dash = await connect(port, login('dash', 'dash'))
  await dash.subscribe('#')
  expect((await hubctl(['route-test', 'plant/a/keys'])).stdout).toContain(words)
  const { output } = await startTraceCommand([])
  await dash.publish('plant/a/keys', '1')
  await eventually(() => expect(output.stdout).toContain(words))
})
