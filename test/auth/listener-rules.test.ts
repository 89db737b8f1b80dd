import { once } from 'node:events'
import { readFileSync, statSync, writeFileSync } from 'node:fs'
import { createConnection } from 'node:net'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { findings, TEST_HASH } from '../config/support.js'
import { createAuthority, serverCertificate } from '../support/certificates.js'
import { startProgram, tempFolder } from '../support/cli.js'
import { connectClient, eventually, startHub } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { attempt, connect, connectPacket, open, persistent, RawClient, texts, topics } from '../support/raw-client.js'

const may = (...permit) => ['pub', 'sub'].map((action) => ({ action, permit }))
const user = (username, ...permit) => ({ username, password: TEST_HASH, permissions: may(...permit) })
const as = (username) => ({ username, password: Buffer.from('test') })
const portOf = (url) => Number(new URL(url).port)
const ANY = 'tcp://127.0.0.1:0'
const codeOf = async (port, options) => (await attempt(port, options)).connack.reasonCode

describe('realms', () => {
  const config = {
    listen: [ANY, { url: ANY, realm: 'local' }],
    principals: [user('ann', 'lan/#')],
    realms: [{ name: 'local', anonymous: { permissions: may('#') }, principals: [user('bob', 'bob')] }],
  }

  test('each listener lets in only its own users', async () => {
    const [lan, local] = (await startHub(config)).urls.map(portOf)
    const outcomes = async (port) => [await codeOf(port), await codeOf(port, as('ann')), await codeOf(port, as('bob'))]
    expect(await outcomes(lan)).toEqual([0x87, 0, 0x86])
    expect(await outcomes(local)).toEqual([0, 0x86, 0])
  })

  test("a stored session keeps its realm's permits, and a reload that removes the realm ends its connections", async () => {
    const first = await startHub(config)
    const reader = await connect(portOf(first.urls[1]), persistent('reader'))
    await reader.subscribe('#')
    await reader.disconnect()
    const { urls, reload } = await first.restart()
    await (await connect(portOf(urls[0]), as('ann'))).publish('lan/a', 'kept')
    const back = await connect(portOf(urls[1]), persistent('reader'))
    expect(texts(await back.receive())).toEqual(['kept'])
    await reload({ anonymous: { permissions: may('#') } })
    await back.closed()
    expect(await codeOf(portOf(urls[1]))).toBe(0x87)
  })

  test('a config with realms leaves no listener open', async () => {
    expect(await codeOf((await startHub({ ...config, principals: [] })).port)).toBe(0x87)
  })
})

test('login: unchecked believes the name, and usernameAsClientId makes it the id', async () => {
  const { urls, broker } = await startHub({
    listen: [{ url: ANY, login: 'unchecked', usernameAsClientId: true }, ANY, { url: ANY, anonymous: false }],
    principals: [user('ann', 'ann')],
    anonymous: { permissions: [] },
    others: { permissions: may('cmnd/%c_fb/#', 'to-%u') },
  })
  const [unchecked, plain, named] = urls.map(portOf)
  const lamp = await connect(unchecked, { username: 'lamp', clientId: 'ann' })
  expect([...broker.sessions].map(({ clientId }) => clientId)).toEqual(['lamp'])
  const filters = ['cmnd/lamp_fb/+', 'to-lamp', 'cmnd/ann_fb/+', 'cmnd/+/a', 'ann']
  const granted = []
  for (const filter of filters) granted.push(await lamp.subscribe(filter))
  expect(granted).toEqual([1, 1, 0x87, 0x87, 0x87])
  expect((await lamp.publish('cmnd/lamp_f/a', '')).reasonCode).toBe(0x87)
  await lamp.publish('cmnd/lamp_fb/a', '')
  expect(topics(await lamp.receive())).toEqual(['cmnd/lamp_fb/a'])
  expect([await codeOf(unchecked), await codeOf(unchecked, { username: '+' })]).toEqual([0x87, 0x87])
  expect([await codeOf(plain), await codeOf(named), await codeOf(plain, { username: 'lamp' })]).toEqual([0, 0x87, 0x86])
})

test('a principal can be held to one client id', async () => {
  const { port } = await startHub({ principals: [{ ...user('ann', 'a'), clientId: 'one' }] })
  expect(await codeOf(port, { ...as('ann'), clientId: 'two' })).toBe(0x87)
  expect(await codeOf(port, { ...as('ann'), clientId: 'one' })).toBe(0)
})

test("the access options accept a wide filter, a denied will and another user's id, and leak nothing", async () => {
  const { port } = await startHub({
    access: { widerFilter: 'accept', deniedWill: 'drop', ownedClientId: 'take-over' },
    principals: [user('ann', 'a/#'), user('bob', 'a/#'), user('root', '#')],
  })
  const root = await connect(port, as('root'))
  await root.publish('b/kept', 'x', { retain: true })
  await root.subscribe('will')
  const ann = await connect(port, { ...persistent('id'), ...as('ann'), will: { topic: 'will', payload: 'gone' } })
  expect(await ann.subscribe('#')).toBe(1)
  for (const topic of ['b/1', 'a/1']) await root.publish(topic, 'x')
  expect(topics(await ann.receive())).toEqual(['a/1'])
  await ann.hangUp()
  await root.publish('a/2', 'for ann')
  const bob = await connect(port, { ...persistent('id'), ...as('bob') })
  expect(bob.connack.sessionPresent).toBe(false)
  await bob.expectNothing()
  await root.expectNothing()
})

test.skipIf(lacks('openssl'))(
  'listeners have their own certificates, and can require and revoke those of clients',
  async () => {
    const [one, other] = [serverCertificate(), serverCertificate()]
    const [good, revoked, ann] = ['lamp', 'lost', 'ann'].map((name) => other.authority.client(name))
    const certificate = { ...other.certificate, crl: other.authority.revoke(revoked) }
    const url = 'ssl://127.0.0.1:0'
    const { urls, broker, logged } = await startHub({
      certificate: one.certificate,
      listen: [
        url,
        { url, certificate, requireCertificate: true, login: 'cn' },
        { url, certificate, requireCertificate: true, login: 'password' },
        { url, certificate, login: 'subject' },
      ],
      principals: [user('ann', 'a'), { username: 'lamp' }],
      others: { permissions: [] },
    })
    const nameAt = (index, client, login = {}) => {
      const ca = readFileSync((index === 0 ? one : other).certificate.ca)
      return connectClient(urls[index], { ca, ...client?.pem, ...login, clientId: `c${Math.random()}` }).then(
        ({ options }) => broker.sessions.get(options.clientId).identity.username,
        () => 'refused',
      )
    }
    expect([await nameAt(0, undefined, as('ann')), await nameAt(0, good)]).toEqual(['ann', 'refused'])
    expect([await nameAt(1, good, as('ann')), await nameAt(1, ann)]).toEqual(['lamp', 'ann'])
    expect(await nameAt(1, other.authority.client('new'))).toBe('new')
    for (const client of [undefined, revoked, createAuthority().client('ann')])
      for (const index of [1, 2]) expect(await nameAt(index, client, as('ann'))).toBe('refused')
    expect([await nameAt(2, good, as('ann')), await nameAt(2, good)]).toEqual(['ann', 'refused'])
    expect(await nameAt(2, good, { username: 'lamp' })).toBe('refused')
    expect(await nameAt(3, other.authority.client('a, b/O=Acme'))).toBe('O=Acme,CN=a\\, b')
    expect(logged.join('')).toContain('is revoked')
  },
)

test('a Unix socket serves clients, and replaces a stale socket but no other file', async () => {
  const path = join(tempFolder(), 's')
  const listenAndDie = "require('net').createServer().listen(process.argv[1], () => process.kill(process.pid, 9))"
  await startProgram(process.execPath, ['-e', listenAndDie, path]).done
  expect(statSync(path).isSocket()).toBe(true)
  const listen = [ANY, `unix://${path}`]
  const { hub } = await startHub({ listen })
  expect(statSync(path).mode & 0o777).toBe(0o660)
  const client = new RawClient(createConnection(path), 5)
  client.send(connectPacket())
  expect((await client.next()).reasonCode).toBe(0)
  await client.subscribe('a')
  await client.publish('a', 'x')
  expect(texts(await client.receive())).toEqual(['x'])
  await expect(startHub({ listen })).rejects.toThrow('the path is in use')
  await hub.stop()
  writeFileSync(path, 'data')
  await expect(startHub({ listen })).rejects.toThrow('the path is in use')
  expect(readFileSync(path, 'utf8')).toBe('data')
})

test('a listener can limit its connections', async () => {
  const { port, hub } = await startHub({ listen: [{ url: ANY, connections: 1 }] })
  const first = await connect(port)
  await once(createConnection(port, '127.0.0.1').resume(), 'close')
  await first.disconnect()
  await eventually(() => expect(hub.listeners.list()[0].connections).toBe(0))
  await connect(port)
})

test.each([
  [{ listen: [{ url: ANY, realm: 'x' }] }, 'error listen[0].realm: there is no realm x'],
  [
    { listen: [{ url: ANY, requireCertificate: true }] },
    'error listen[0].requireCertificate: needs a listener with TLS',
  ],
  [{ listen: [{ url: ANY, login: 'cn' }] }, 'error listen[0].login: needs a listener with TLS'],
  [{ listen: ['unix:a.sock'] }, 'error listen[0]: is not the URL of a socket'],
  [{ realms: [{ name: 'x' }] }, 'warning realms[0]: no listener names this realm'],
])('%j is reported', (config, finding) => {
  expect(findings(config)).toEqual([finding])
})

describe('old devices and bridges', () => {
  const bytesOf = (first, name, level, flags) =>
    Buffer.from([first, name.length + 9, 0, name.length, ...Buffer.from(name), level, flags, 0, 0, 0, 1, 0x64])

  test.each([
    [0x12, 0x02],
    [0x10, 0x2a],
    [0x1a, 0x3a],
  ])('3.1 accepts the first byte %i with the flags %i, and 3.1.1 does not', async (first, flags) => {
    const { port } = await startHub()
    const [old, strict] = [await open(port, 3), await open(port, 4)]
    old.send(bytesOf(first, 'MQIsdp', 3, flags))
    strict.send(bytesOf(first, 'MQTT', 4, flags))
    expect((await old.next()).returnCode).toBe(0)
    expect(await strict.closed()).toEqual([])
  })

  test.each([3, 4])('a bridge at level %i gets no echo, keeps retain flags and reports its state', async (version) => {
    const { port } = await startHub({ principals: [user('far', '#'), user('ann', '#', '$SYS/#')] })
    const state = '$SYS/broker/connection/far.up/state'
    const ann = await connect(port, as('ann'))
    await ann.subscribe('$SYS/broker/connection/#')
    const will = { topic: state, payload: '0', qos: 1, retain: true }
    const bridge = await connect(port, { version, bridgeMode: true, clientId: 'far.up', will, ...as('far') })
    await bridge.subscribe('a/#')
    for (const topic of ['a/own', '$SYS/broker/connection/other/state', state]) await bridge.publish(topic, '1')
    await ann.publish('a/theirs', 'x', { retain: true })
    expect(await bridge.receive()).toMatchObject([{ topic: 'a/theirs', retain: true }])
    await bridge.hangUp()
    expect(await ann.receive(2)).toMatchObject(['1', '0'].map((text) => ({ topic: state, text })))
    expect((await ann.publish('$SYS/broker/uptime', '')).reasonCode).toBe(0x87)
  })

  test('a bridge that may only subscribe connects, and publishes nothing', async () => {
    const { port } = await startHub({ anonymous: { permissions: [{ action: 'sub', permit: ['#'] }] } })
    const topic = '$SYS/broker/connection/far/state'
    const bridge = await connect(port, { clientId: 'far', will: { topic, payload: '0' } })
    expect((await bridge.publish(topic, '1')).reasonCode).toBe(0x87)
  })
})
