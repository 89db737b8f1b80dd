import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { load } from 'js-yaml'
import { describe, expect, test } from 'vitest'
import { hashPassword } from '../../src/auth/password.js'
import { importMosquitto } from '../../src/config/mosquitto/import.js'
import { TEST_HASH } from '../config/support.js'
import { createAuthority, serverCertificate } from '../support/certificates.js'
import { ROOT, startProgram } from '../support/cli.js'
import { connectClient, eventually, startHub } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { attempt, connect, connectPacket, persistent, topics } from '../support/raw-client.js'

const NOT_AUTHORIZED = 0x87
const BAD_CREDENTIALS = 0x86

const principal = (username, permit, deny = []) => ({
  username,
  password: TEST_HASH,
  permissions: ['pub', 'sub'].map((action) => ({ action, permit, deny })),
})
const as = (username, options) => ({ username, password: 'test', ...options })
const configWith = (permit, deny) => ({ principals: [principal('admin', ['#']), principal('user', permit, deny)] })

/** A hub on which `admin` may use every topic, and `user` those given. */
async function startGuarded(permit = ['#'], deny = ['secret/#']) {
  const hub = await startHub(configWith(permit, deny))
  const admin = await connect(hub.port, as('admin'))
  const publishBoth = async (options) => {
    for (const topic of ['secret/a', 'open/a']) await admin.publish(topic, 'x', options)
  }
  return { ...hub, admin, publishBoth, user: (options) => connect(hub.port, as('user', options)) }
}

async function expectOnly(client, ...wanted) {
  expect(topics(await client.receive(wanted.length))).toEqual(wanted)
  await client.expectNothing()
}

describe('a denied topic does not reach a client', () => {
  test.each(['#', '+/#', '+/a', '$share/g/#', '$queue/#', '$local/#'])('live, through %s', async (filter) => {
    const hub = await startGuarded()
    const user = await hub.user()
    expect(await user.subscribe(filter)).toBe(1)
    for (const qos of [0, 1]) {
      await hub.publishBoth({ qos })
      await expectOnly(user, 'open/a')
    }
  })

  test('retained, through a granted filter or a refused one', async () => {
    const hub = await startGuarded(['+/a'])
    await hub.publishBoth({ retain: true })
    const user = await hub.user()
    expect(await user.subscribe('#')).toBe(NOT_AUTHORIZED)
    await user.expectNothing()
    await user.subscribe('+/a')
    await expectOnly(user, 'open/a')
  })

  test.each(['deny', 'reload', 'restart'])('queued while it was away, with the %s', async (how) => {
    const hub = await startGuarded(['#'], how === 'deny' ? ['secret/#'] : [])
    const away = await hub.user(persistent('away'))
    await away.subscribe('#')
    await away.disconnect()
    await hub.publishBoth()
    const stricter = configWith(['#'], ['secret/#'])
    if (how === 'reload') await hub.reload(stricter)
    const { port } = how === 'restart' ? await hub.restart(stricter) : hub
    await expectOnly(await connect(port, as('user', persistent('away'))), 'open/a')
  })

  test('sent again after it was left unacknowledged', async () => {
    const hub = await startGuarded(['#'], [])
    const first = await hub.user(persistent('again'))
    await first.subscribe('#')
    await hub.publishBoth()
    await first.take(2)
    await first.hangUp()
    await hub.reload(configWith(['#'], ['secret/#']))
    await expectOnly(await hub.user(persistent('again')), 'open/a')
  })

  test('in a shared group, whose other member gets it', async () => {
    const hub = await startGuarded()
    const [user, member] = [await hub.user(), await connect(hub.port, as('admin'))]
    for (const client of [user, member]) await client.subscribe('$share/g/#')
    await hub.admin.publishAll('secret/a', ['1', '2', '3', '4'])
    await expectOnly(member, ...Array(4).fill('secret/a'))
    await user.expectNothing()
  })

  test("as another's will", async () => {
    const hub = await startGuarded()
    const user = await hub.user()
    await user.subscribe('#')
    for (const topic of ['secret/will', 'open/will']) {
      await (await connect(hub.port, as('admin', { will: { topic, payload: 'x', qos: 1 } }))).hangUp()
    }
    await expectOnly(user, 'open/will')
  })

  test("as a route's copy", async () => {
    const subscriptions = [{ source: { topic: 'open/a' }, target: { topic: 'secret/copy' } }]
    const { port } = await startHub({ ...configWith(['#'], ['secret/#']), subscriptions })
    const user = await connect(port, as('user'))
    await user.subscribe('#')
    await user.publish('open/a', 'x')
    await expectOnly(user, 'open/a')
  })
})

describe('a client cannot publish to a denied topic', () => {
  async function watched(...rules) {
    const hub = await startGuarded(...rules)
    await hub.admin.subscribe('#')
    return hub
  }

  test.each([
    [5, NOT_AUTHORIZED],
    [4, undefined],
  ])('directly: version %d is answered, stays connected and retains nothing', async (version, code) => {
    const hub = await watched()
    const user = await hub.user({ version })
    for (const qos of [1, 2]) expect((await user.publish('secret/a', 'x', { qos, retain: true })).reasonCode).toBe(code)
    await user.publish('secret/a', 'x', { qos: 0 })
    await hub.admin.subscribe('secret/#')
    await user.publish('open/a', 'x')
    await expectOnly(hub.admin, 'open/a')
  })

  test('through a topic alias, new or rebound', async () => {
    const hub = await watched()
    const user = await hub.user()
    const codes = []
    for (const topic of ['open/a', '', 'secret/a', '']) {
      codes.push((await user.publish(topic, 'x', { properties: { topicAlias: 1 } })).reasonCode)
    }
    expect(codes).toEqual([0, 0, NOT_AUTHORIZED, NOT_AUTHORIZED])
    await expectOnly(hub.admin, 'open/a', 'open/a')
  })

  test('as its will, also one that was allowed when it connected', async () => {
    const hub = await watched(['#'], [])
    const will = { topic: 'secret/will', payload: 'x', qos: 1 }
    const earlier = await hub.user({ will })
    await hub.reload(configWith(['#'], ['secret/#']))
    await earlier.hangUp()
    expect((await attempt(hub.port, as('user', { will }))).connack.reasonCode).toBe(NOT_AUTHORIZED)
    await hub.admin.expectNothing()
  })

  test('because of a decision cached before a reload', async () => {
    const hub = await watched(['#'], [])
    const user = await hub.user()
    await user.publish('secret/a', 'x')
    await hub.reload(configWith(['#'], ['secret/#']))
    expect((await user.publish('secret/a', 'x')).reasonCode).toBe(NOT_AUTHORIZED)
    await expectOnly(hub.admin, 'secret/a')
  })

  test('by sending a second CONNECT as another user', async () => {
    const hub = await watched()
    const user = await hub.user()
    user.send(connectPacket(as('admin')), user.message('secret/a', 'x'))
    expect(await user.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x82 }])
    await hub.admin.expectNothing()
  })

  test('behind a CONNECT that is refused', async () => {
    const hub = await watched()
    const stranger = await attempt(hub.port, as('admin', { password: 'wrong' }))
    stranger.send(stranger.message('secret/a', 'x'))
    expect(await stranger.closed()).toEqual([])
    await hub.admin.expectNothing()
  })

  test('under $SYS, which # does not let it read either', async () => {
    const { admin } = await startGuarded()
    expect((await admin.publish('$SYS/brokers', 'x')).reasonCode).toBe(NOT_AUTHORIZED)
    expect(await admin.subscribe('$SYS/#')).toBe(NOT_AUTHORIZED)
  })
})

test('each filter of a SUBSCRIBE is judged alone, and must lie within a permit', async () => {
  const user = await (await startGuarded(['a/+'], [])).user()
  const subscriptions = ['a/#', 'a/+', '$share/g/a/#', '$share/g/a/b', '#'].map((topic) => ({ topic, qos: 1 }))
  user.send({ cmd: 'subscribe', messageId: 1, subscriptions })
  expect((await user.next('suback')).granted).toEqual([NOT_AUTHORIZED, 1, NOT_AUTHORIZED, 1, NOT_AUTHORIZED])
})

test.each(['+', '#', 'a/b'])('the client id %s widens no %%c permit', async (clientId) => {
  const user = await (await startGuarded(['own/%c'], [])).user({ clientId })
  expect(await user.subscribe(`own/${clientId}`)).toBe(NOT_AUTHORIZED)
  expect((await user.publish('own/a/b', 'x')).reasonCode).toBe(NOT_AUTHORIZED)
})

test.each([true, false])("another user cannot take a client's id, with clean start %s", async (clean) => {
  const hub = await startGuarded()
  const owner = await hub.user(persistent('mine'))
  const intrude = async () => (await attempt(hub.port, as('admin', { clientId: 'mine', clean }))).connack.reasonCode
  expect(await intrude()).toBeGreaterThanOrEqual(0x80)
  await owner.expectNothing()
  await owner.disconnect()
  expect(await intrude()).toBeGreaterThanOrEqual(0x80)
  expect((await hub.user(persistent('mine'))).connack.sessionPresent).toBe(true)
})

test('an unknown user, a wrong password and the hash itself get the same bytes, and the log has no password', async () => {
  const { port, logged } = await startHub(configWith(['#']))
  const tries = [as('nobody'), as('user', { password: 'hunter2' }), as('user', { password: TEST_HASH })]
  const connacks = await Promise.all(tries.map(async (login) => (await attempt(port, login)).connack))
  expect(connacks[0].reasonCode).toBe(BAD_CREDENTIALS)
  expect(new Set(connacks.map(({ bytes }) => bytes.toString('hex'))).size).toBe(1)
  await eventually(() => expect(logged.join()).toContain('the password is wrong'))
  expect(logged.join()).not.toContain('hunter2')
})

test('messages flow while wrong scrypt passwords wait their turn', async () => {
  const { port } = await startHub({
    principals: [{ ...principal('user', ['#']), password: await hashPassword('test') }],
  })
  const user = await connect(port, as('user', persistent('steady')))
  await user.subscribe('a')
  let refused = 0
  const guesses = Array.from({ length: 20 }, (_, n) =>
    attempt(port, as('user', { password: `${n}` })).then(() => refused++),
  )
  await Promise.race(guesses)
  await user.publish('a', 'x')
  await expectOnly(user, 'a')
  expect(refused).toBeLessThan(guesses.length)
  await Promise.all(guesses)
})

test('a certificate is only the user that it names, and only if our CA signed it', async () => {
  const { certificate, authority } = serverCertificate()
  const pinned = authority.client('any name')
  const principals = [
    { username: 'gateway' },
    { username: 'other' },
    { username: 'pinned', serialnumber: `0x${pinned.serialNumber}` },
    { username: 'issuer', serialnumber: `0x${authority.serialNumber}` },
  ]
  const { url } = await startHub({ listen: ['ssl://127.0.0.1:0'], certificate, principals })
  const getsIn = ({ pem }, username) =>
    connectClient(url, { ca: authority.pem.cert, ...pem, username }).then(
      () => true,
      () => false,
    )
  const gateway = authority.client('gateway')
  expect([await getsIn(gateway), await getsIn(gateway, 'gateway'), await getsIn(pinned)]).toEqual([true, true, true])
  for (const name of ['other', 'pinned', 'issuer']) expect(await getsIn(gateway, name)).toBe(false)
  expect(await getsIn(createAuthority().client('gateway'), 'gateway')).toBe(false)
})

test('a foreign page gets in only with a password, or once its origin is listed', async () => {
  const { url } = await startHub({
    ...configWith(['#']),
    listen: ['ws://127.0.0.1:0'],
    anonymous: {},
    origins: ['https://ours.example'],
  })
  const from = (origin, login) => connectClient(url, { wsOptions: { origin }, ...login })
  await expect(from('https://theirs.example')).rejects.toThrow('Not authorized')
  expect((await from('https://theirs.example', as('user'))).connected).toBe(true)
  expect((await from('https://ours.example')).connected).toBe(true)
})

test.skipIf(lacks('mosquitto_pub'))("a Mosquitto user's password and ACL work after the import", async () => {
  const imported = load(importMosquitto(join(ROOT, 'fixtures/mosquitto/mosquitto.conf'), '2.0').text)
  const { port } = await startHub({ ...imported, listen: ['tcp://127.0.0.1:0'] })
  const alice = await connect(port, { username: 'alice', password: 'alice-pw' })
  await alice.subscribe('plant/#')
  for (const topic of ['plant/alice/t', 'plant/bob/t']) {
    await startProgram('mosquitto_pub', `-h 127.0.0.1 -p ${port} -u bob -P bob-pw -q 1 -m x -t ${topic}`.split(' '))
      .done
  }
  await expectOnly(alice, 'plant/bob/t')
})

test.each([
  ['openedge.yml', 'test', 'test', 't', ['t', 't/topic', 't/topic/a']],
  ['plant.yml', 'sensor', 'dashboard', 'plant/s1/alarm', ['plant/s1/alarm', 'alarms/s1', 'public/alarms']],
])('the example %s routes as it says', async (name, writer, reader, topic, copies) => {
  const example = load(readFileSync(join(ROOT, 'fixtures/configs', name), 'utf8'))
  const { port } = await startHub({ ...example, listen: ['tcp://127.0.0.1:0'] })
  const subscriber = await connect(port, as(reader))
  await subscriber.subscribe('#', 0)
  await (await connect(port, as(writer, { clientId: 's1' }))).publish(topic, 'x')
  await expectOnly(subscriber, ...copies)
})
