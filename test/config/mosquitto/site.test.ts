import { readFileSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { startMosquitto } from '../../bridge/support.js'
import { park } from '../../broker/support.js'
import { createAuthority, serverCertificate } from '../../support/certificates.js'
import { connectClient, eventually } from '../../support/hub.js'
import { freePorts } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { connect, numbers, persistent, texts } from '../../support/raw-client.js'
import { writeFiles } from '../support.js'
import { AS_THIS_USER, as, passwordsOf, runImported, runMosquitto } from './support.js'

const siteOf = (lines, files = {}) =>
  writeFiles({ 'mosquitto.conf': `${[AS_THIS_USER, ...lines].join('\n')}\n`, ...files })
const summaries = (messages) =>
  messages.map(({ topic, text, retain }) => `${topic} ${text}${retain ? ' retained' : ''}`)

// Each of these runs on real Mosquitto, and on hubctl with the imported config.
describe.skipIf(lacks('mosquitto', 'openssl')).each([
  ['Mosquitto', runMosquitto],
  ['hubctl', runImported],
])('%s', (_name, run) => {
  test('lets each listener have its own way of logging in', async () => {
    const { certificate, authority } = serverCertificate()
    const [lamp, lost, subject] = ['lamp', 'lost', 'a, b/O=Acme'].map((name) => authority.client(name))
    const [local, lan, page, byName, bySubject, both] = await freePorts(6)
    const tls = [
      `cafile ${certificate.ca}`,
      `certfile ${certificate.cert}`,
      `keyfile ${certificate.key}`,
      'require_certificate true',
    ]
    await run(
      siteOf(
        [
          ...['per_listener_settings true', `listener ${local} 127.0.0.1`, 'allow_anonymous true'],
          ...[`listener ${lan} 127.0.0.1`, 'password_file passwords', 'acl_file acl'],
          ...[
            `listener ${page} 127.0.0.1`,
            'socket_domain ipv4',
            'protocol websockets',
            'allow_anonymous true',
            'acl_file acl',
          ],
          ...[`listener ${byName} 127.0.0.1`, ...tls, 'use_identity_as_username true', 'acl_file acl'],
          `crlfile ${authority.revoke(lost)}`,
          ...[`listener ${bySubject} 127.0.0.1`, ...tls, 'use_subject_as_username true', 'acl_file acl'],
          ...[`listener ${both} 127.0.0.1`, ...tls, 'password_file passwords', 'acl_file acl'],
        ],
        {
          passwords: passwordsOf('ann'),
          acl: 'topic public\nuser ann\ntopic ann\nuser O=Acme,CN=a\\, b\ntopic acme\npattern dev/%u\n',
        },
      ),
    )
    const writable = async (url, options = {}) => {
      const ca = readFileSync(certificate.ca)
      const client = await connectClient(url, { ca, protocolVersion: 5, ...options }).catch(() => undefined)
      if (!client) return 'refused'
      const allowed = []
      for (const topic of ['public', 'ann', 'acme', 'dev/lamp'])
        await client.publishAsync(topic, 'x', { qos: 1 }).then(
          () => allowed.push(topic),
          () => {},
        )
      return allowed.join(' ')
    }
    const [plain, secure] = ['tcp', 'ssl'].map((scheme) => (port) => `${scheme}://127.0.0.1:${port}`)
    expect(await writable(plain(local))).toBe('public ann acme dev/lamp')
    expect([await writable(plain(lan)), await writable(plain(lan), as('ann'))]).toEqual(['refused', 'ann'])
    expect(await writable(`ws://127.0.0.1:${page}`, { wsOptions: { origin: 'https://dashboard.example' } })).toBe(
      'public',
    )
    expect(await writable(secure(byName), { ...lamp.pem, ...as('ann') })).toBe('dev/lamp')
    for (const client of [undefined, lost, createAuthority().client('lamp')])
      expect(await writable(secure(byName), client?.pem)).toBe('refused')
    expect(await writable(secure(bySubject), subject.pem)).toBe('acme')
    expect(await writable(secure(both), { ...lamp.pem, ...as('ann') })).toBe('ann')
    for (const options of [as('ann'), authority.client('ann').pem])
      expect(await writable(secure(both), options)).toBe('refused')
  })

  test("keeps the oldest messages of an offline session's full queue, and refuses no publisher", async () => {
    const [port] = await freePorts(1)
    await run(siteOf([`listener ${port} 127.0.0.1`, 'allow_anonymous true', 'max_queued_messages 5']))
    await park(port, 'away', 't')
    const publisher = await connect(port, { version: 4 })
    for (const text of numbers(8)) await publisher.publish('t', text)
    const back = await connect(port, persistent('away'))
    expect(texts(await back.receive(5))).toEqual(numbers(5))
    await back.expectNothing()
  })

  test('sends the intermediate authority that only cafile holds', async () => {
    const root = createAuthority('Root')
    const intermediate = createAuthority('Intermediate', root)
    const { cert, key } = intermediate.server()
    const [port] = await freePorts(1)
    await run(
      siteOf([
        `listener ${port} 127.0.0.1`,
        `cafile ${intermediate.cert}`,
        `certfile ${cert}`,
        `keyfile ${key}`,
        'allow_anonymous true',
      ]),
    )
    expect((await connectClient(`ssl://127.0.0.1:${port}`, { ca: root.pem.cert })).connack.returnCode).toBe(0)
  })

  test("runs the site's bridge, with its remapping and its notices", async () => {
    const cloud = await startMosquitto()
    const [port] = await freePorts(1)
    const state = '$SYS/broker/connection/site/state'
    const far = await connect(cloud.port)
    for (const filter of ['sites/#', 'time', state]) await far.subscribe(filter, 2, { nl: true })
    await run(
      siteOf([
        ...[`listener ${port} 127.0.0.1`, 'allow_anonymous true'],
        ...['connection up', `address 127.0.0.1:${cloud.port}`, 'remote_clientid site'],
        ...['topic +/temp both 1 home/ sites/7/', 'topic "" in 1 now time', 'topic log/# out 1 "" sites/'],
      ]),
    )
    expect(summaries(await far.receive())).toEqual([`${state} 1`])
    // Mosquitto subscribes after it has sent the notice, and before it forwards anything.
    const near = await connect(port)
    for (const filter of ['home/#', 'now']) await near.subscribe(filter, 2, { nl: true })
    await eventually(async () => {
      const late = await connect(port)
      await late.subscribe(state)
      expect(texts(await late.receive())).toEqual(['1'])
    })
    for (const topic of ['home/hall/temp', 'home/hall/other', 'log/a/b']) await near.publish(topic, 'up')
    expect(summaries(await far.receive(2))).toEqual(['sites/7/hall/temp up', 'sites/log/a/b up'])
    for (const topic of ['sites/7/shed/temp', 'sites/8/shed/temp', 'time']) await far.publish(topic, 'down')
    expect(summaries(await near.receive(2))).toEqual(['home/shed/temp down', 'now down'])
    await far.expectNothing()
    await near.subscribe(state, 1, { rh: 2 })
    cloud.child.kill()
    expect(summaries(await near.receive())).toEqual([`${state} 0`])
  })
})

test.skipIf(lacks('mosquitto'))('hubctl serves a Mosquitto bridge on its defaults', async () => {
  const [port] = await freePorts(1)
  await runImported(siteOf([`listener ${port} 127.0.0.1`, 'allow_anonymous true']))
  const near = await connect(port)
  for (const filter of ['$SYS/broker/connection/#', 'a/#']) await near.subscribe(filter, 2, { nl: true })
  const edge = await startMosquitto({ settings: ['connection up', `address 127.0.0.1:${port}`, 'topic a/# both 2'] })
  const [notice] = await near.receive()
  expect(notice).toMatchObject({ topic: expect.stringMatching(/\.up\/state$/), text: '1' })
  const far = await connect(edge.port)
  await far.subscribe('a/#', 1, { nl: true, rap: true })
  await far.publish('a/up', 'x', { retain: true })
  expect(summaries(await near.receive())).toEqual(['a/up x'])
  await near.publish('a/down', 'y', { retain: true })
  expect(summaries(await far.receive())).toEqual(['a/down y retained'])

  // Mosquitto loses QoS 2 messages if more than 20 are in flight to it.
  edge.child.kill('SIGSTOP')
  for (const text of numbers(60)) await near.publish('a/burst', text, { qos: 2 })
  edge.child.kill('SIGCONT')
  expect(texts(await far.receive(60))).toEqual(numbers(60))
  edge.child.kill('SIGKILL')
  expect(await near.receive()).toMatchObject([{ topic: notice.topic, text: '0' }])
})
