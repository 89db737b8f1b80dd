// The same scripted clients meet real Mosquitto, and then hubctl on the imported config.

import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createConnection } from 'node:net'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { lacks } from '../../support/programs.js'
import { connectPacket, RawClient } from '../../support/raw-client.js'
import { allTopics, writeFiles } from '../support.js'
import {
  AS_THIS_USER,
  as,
  hashPartsOf,
  mosquittoVersion,
  passwordsOf,
  pluginPath,
  runImported,
  runMosquitto,
} from './support.js'

const RUNS = Number(process.env.MOSQUITTO_RUNS ?? 12)
const SEED = Number(process.env.MOSQUITTO_SEED ?? 1)
const VERSION = lacks('mosquitto') ? '' : mosquittoVersion()
const NEWER = !VERSION.startsWith('2.0.')
/** With `per_listener_settings` and an ACL, 2.0.20 queues nothing for an offline client, where 2.0.11 and 2.1 do. */
const LOSES_QUEUES = /^2\.0\.(1[2-9]|2\d)/.test(VERSION)
const USERS = ['ann', 'bob', 'cy']
const TOPICS = [...allTopics(['a', 'ann', 'c0', 'c1_fb'], 2), 'a/a/a', 'a/to-bob', '$SYS/broker/connection/c0/state']

const oneOf = fc.constantFrom
const mostly = (usual, ...others) =>
  fc.oneof({ arbitrary: oneOf(usual), weight: 3 }, { arbitrary: oneOf(...others), weight: 1 })
const some = (item, minLength, maxLength) => fc.array(item, { minLength, maxLength, size: 'max' })
const filterOf = (...levels) =>
  fc.oneof(
    fc.tuple(oneOf(...levels), oneOf('#', '#', ...levels)).map((parts) => parts.join('/')),
    oneOf('#', '+/#', 'a', 'a/+/a', '$SYS/broker/connection/#'),
  )
const plainFilter = filterOf('a', 'ann', 'c0', '+')

const aclAccess = oneOf('read', 'write', 'readwrite', 'readwrite', '', 'deny')
const topicLines = some(fc.tuple(aclAccess, plainFilter), 0, 4).map((all) => all.map((one) => `topic ${one.join(' ')}`))
const patternFilter = filterOf('a', '+', '%c', '%u', '%c_fb', 'to-%u')
const aclFile = fc
  .tuple(topicLines, topicLines, topicLines, some(fc.tuple(aclAccess, patternFilter), 0, 3))
  .map(([anonymous, ann, bob, patterns]) =>
    [...anonymous, 'user ann', ...ann, 'user bob', ...bob, ...patterns.map((one) => `pattern ${one.join(' ')}`)].join(
      '\n',
    ),
  )

const priority = fc.integer({ min: -1, max: 2 })
const ROLES = ['r1', 'r2', 'r3']
const links = (key, names) =>
  fc.subarray(names).chain((chosen) => fc.tuple(...chosen.map((name) => fc.record({ [key]: oneOf(name), priority }))))
const messageAcl = fc.record({
  acltype: oneOf('publishClientSend', 'publishClientSend', 'publishClientReceive'),
  topic: NEWER ? filterOf('a', '+', '%u', '%c') : plainFilter,
  allow: mostly(true, false),
  priority,
})
const subscribeAcl = fc.record({
  acltype: oneOf('subscribePattern'),
  topic: oneOf('#', '+/#', 'a/#', 'ann/#'),
  allow: oneOf(true),
  priority,
})
const dynamicSecurity = fc
  .record({
    defaultACLAccess: fc.record({
      publishClientSend: fc.boolean(),
      publishClientReceive: mostly(true, false),
      subscribe: fc.boolean(),
    }),
    clients: fc.tuple(
      ...USERS.map((username) =>
        fc
          .record({
            roles: links('rolename', ROLES),
            disabled: mostly(false, false, true),
            clientid: mostly(undefined, 'c0'),
          })
          .map((client) => ({ username, ...hashPartsOf(username), ...client })),
      ),
    ),
    groups: fc.tuple(
      ...['g1', 'g2'].map((name) =>
        fc.record({ groupname: oneOf(name), roles: links('rolename', ROLES), clients: links('username', USERS) }),
      ),
    ),
    roles: fc.tuple(
      ...ROLES.map((name) =>
        fc.record({
          rolename: oneOf(name),
          acls: fc.uniqueArray(fc.oneof(messageAcl, messageAcl, subscribeAcl), {
            maxLength: 5,
            selector: (acl) => acl.acltype + acl.topic,
          }),
        }),
      ),
    ),
    anonymousGroup: oneOf('g1', undefined),
  })
  .map((content) => JSON.stringify(content))

const listener = fc.record({
  anonymous: fc.boolean(),
  passwords: mostly('passwords1', 'passwords2', undefined, undefined),
  acl: mostly('acl1', 'acl2', undefined),
  idIsName: mostly(false, false, true),
})

const client = fc.record({
  listener: fc.nat(2),
  version: oneOf(3, 4, 5, 5),
  login: fc.oneof(
    { arbitrary: oneOf(...USERS.map(as)), weight: 5 },
    { arbitrary: oneOf({}, {}, as('eve'), { ...as('bob'), username: 'ann' }), weight: 2 },
  ),
  will: fc.option(oneOf(...TOPICS)),
  clean: fc.boolean(),
  filters: some(plainFilter, 1, 2),
})
const actor = fc.nat(5)
const step = fc.oneof(
  {
    arbitrary: fc.record({ actor, publish: oneOf(...TOPICS), retain: mostly(false, true), qos: oneOf(1, 1, 2) }),
    weight: 10,
  },
  { arbitrary: fc.record({ actor, subscribe: plainFilter }), weight: 1 },
  { arbitrary: fc.record({ actor, hangUp: oneOf(true) }), weight: 1 },
)
const site = fc.record({
  perListener: fc.boolean(),
  listeners: some(listener, 3, 3),
  files: fc.record({ acl1: aclFile, acl2: aclFile, dynamic: dynamicSecurity }),
  clients: some(client, 6, 6),
  steps: some(step, 80, 100),
})

function confOf({ perListener, listeners }, style, path) {
  const plugin = (name, option, file) => [`plugin ${pluginPath(name)}`, `plugin_opt_${option} ${path(file)}`]
  const source = (kind, file) => (style === 'plugins' ? plugin(kind, kind, file) : `${kind} ${path(file)}`)
  const loginOf = ({ anonymous, passwords, acl }) => [
    `allow_anonymous ${anonymous}`,
    ...(style === 'dynamic security'
      ? plugin('dynamic_security', 'config_file', 'dynamic')
      : [passwords ? source('password_file', passwords) : [], acl ? source('acl_file', acl) : []]),
  ]
  // The dynamic security plugin can be loaded only once.
  const own = perListener && style === 'files'
  const lines = listeners.map((one, index) => [
    `listener 0 ${path(`${index}.sock`)}`,
    `use_username_as_clientid ${one.idIsName}`,
    own ? loginOf(one) : [],
  ])
  return [AS_THIS_USER, `per_listener_settings ${own}`, own ? [] : loginOf(listeners[0]), lines].flat(4).join('\n')
}

/**
 * Plays the script, and returns what each client was answered and sent. A step first connects its client if need be.
 * A subscription whose answer is in `skip` is not made.
 */
async function play({ clients, steps, listeners }, path, skip = []) {
  const answers = []
  const deliveries = clients.map(() => new Set())
  const online = new Map()
  const refused = new Set()
  /** Brokers differ in the copies and QoS that overlapping filters bring, so only the distinct messages count. */
  const settle = async () => {
    for (const [index, raw] of online) {
      do {
        for (const { topic, text, retain } of await raw.receive(raw.packets.length))
          deliveries[index].add(`${topic} ${text} ${retain}`)
        await raw.ping()
        await raw.ping()
      } while (raw.packets.length > 0)
    }
  }
  const subscribe = async (index, filter) => {
    const skipped = skip.find((answer) => answer.startsWith(`${index} ${filter}: `))
    answers.push(skipped ?? `${index} ${filter}: ${await online.get(index).subscribe(filter)}`)
  }
  const connect = async (index, turn) => {
    const { listener, version, login, will, clean, filters } = clients[index]
    const socket = createConnection(path(`${listener}.sock`))
    await once(socket, 'connect')
    const raw = new RawClient(socket, version)
    const last = will ? { topic: will, payload: `will of ${index} at ${turn}`, qos: 1 } : undefined
    const properties = { sessionExpiryInterval: clean ? 0 : 3600 }
    raw.send(connectPacket({ version, clientId: `c${index}`, clean, will: last, properties, ...login }))
    const { reasonCode, returnCode, sessionPresent } = await raw.next()
    // Mosquitto answers a wrong password with "not authorized", and hubctl with "bad user name or password".
    answers.push(`${index} connects: ${reasonCode || returnCode ? 'refused' : version > 3 && sessionPresent}`)
    if (reasonCode || returnCode) return refused.add(index)
    online.set(index, raw)
    for (const filter of filters) await subscribe(index, filter)
  }
  // Clients that would get the same id take no part: a session that changes hands is tested elsewhere.
  const idOf = ({ listener, login }, index) => (listeners[listener].idIsName && login.username) || index
  for (const [index, id] of clients.map(idOf).entries()) if (clients.map(idOf).indexOf(id) < index) refused.add(index)

  for (const [turn, { actor, publish, retain, qos, subscribe: filter }] of steps.entries()) {
    if (!online.has(actor) && !refused.has(actor)) await connect(actor, turn)
    const raw = online.get(actor)
    if (!raw) continue
    await settle()
    if (publish) {
      const { reasonCode } = await raw.publish(publish, `from ${actor} at ${turn}`, { retain, qos })
      answers.push(`${actor} publishes ${publish}: ${reasonCode >= 0x80 ? reasonCode : 'accepted'}`)
    } else if (filter) await subscribe(actor, filter)
    else {
      online.delete(actor)
      await raw.hangUp()
    }
    await settle()
  }
  for (const raw of online.values()) await raw.disconnect()
  return {
    answers,
    deliveries: deliveries.flatMap((all, index) => [...all].sort().map((one) => `${index} got ${one}`)),
  }
}

describe.skipIf(lacks('mosquitto'))('clients cannot tell hubctl from Mosquitto', () => {
  test.each(['files', 'dynamic security', ...(NEWER ? ['plugins'] : [])])(
    'with %s',
    async (style) => {
      const seen = { exact: 0, deliveries: 0, denials: 0 }
      for (const [run, script] of fc.sample(site, { seed: SEED, numRuns: RUNS, unbiased: true }).entries()) {
        // MQTT 3.1 has no code to refuse a filter with. Mosquitto then claims to accept it, and hubctl does not.
        if (style === 'dynamic security') for (const one of script.clients) one.version = Math.max(one.version, 4)
        const path = writeFiles({
          ...script.files,
          passwords1: passwordsOf(...USERS),
          passwords2: passwordsOf('bob', 'eve'),
        })
        if (LOSES_QUEUES && script.perListener) for (const one of script.clients) one.clean = true
        const conf = confOf(script, style, path)
        writeFileSync(path('mosquitto.conf'), `${conf}\n`)
        const stop = await runMosquitto(path)
        const theirs = await play(script, path)
        await stop()
        const { hub, text, findings } = await runImported(path)
        const refusals = theirs.answers.filter((answer) => /^\d \S+: (128|135)$/.test(answer))
        const ours = await play(script, path, text.includes('is now accepted') ? refusals : [])
        await hub.stop()
        const files =
          style === 'dynamic security' ? script.files.dynamic : `${script.files.acl1}\n\n${script.files.acl2}`
        const context = [`run ${run}`, conf, files, text, JSON.stringify(script.clients)].join('\n\n')
        expect(
          findings.filter(({ severity, message }) => severity === 'error' && !message.includes('nobody')),
          context,
        ).toEqual([])
        // The import says so where it is stricter. It may never deliver more.
        if (/now also wins|now covers all of/.test(text)) {
          const [sent, allowed] = [ours, theirs].map(({ deliveries }) =>
            deliveries.map((one) => one.replace(/ \w+$/, '')),
          )
          expect(
            sent.filter((one) => !allowed.includes(one)),
            context,
          ).toEqual([])
          continue
        }
        expect(ours, context).toEqual(theirs)
        seen.exact++
        seen.deliveries += ours.deliveries.length
        seen.denials += ours.answers.filter((answer) => /: (135|refused)$/.test(answer)).length
      }
      expect(seen.exact).toBeGreaterThanOrEqual(RUNS / 3)
      expect(Math.min(seen.deliveries, seen.denials)).toBeGreaterThan(RUNS)
    },
    RUNS * 20_000,
  )
})
