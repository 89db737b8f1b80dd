import { expect, test } from 'vitest'
import { z } from 'zod'
import { operations } from '../../src/api/operations.js'
import { pluginOf, user } from '../plugins/support.js'
import { apiOf } from '../support/api.js'
import { startHub } from '../support/hub.js'
import { attempt, connect, persistent } from '../support/raw-client.js'

const JSON_TYPE = 'application/json'
const LINES_TYPE = 'application/x-ndjson'

/** The description allows fields that later versions add. Here a field that it lacks must fail. */
const closed = (schema) =>
  JSON.parse(JSON.stringify(schema).replaceAll('#/components/schemas/', '#/$defs/'), (_key, value) =>
    value?.type === 'object' && value.properties ? { additionalProperties: false, ...value } : value,
  )

async function describedBy(api) {
  const { paths, components } = await api.call('openapi', {})
  const described = Object.values(paths).flatMap(Object.values)
  const contents = Object.fromEntries(
    described.map(({ operationId, responses }) => [operationId, responses[200].content]),
  )
  const validatorOf = (name, type) =>
    z.fromJSONSchema(closed({ ...contents[name][type].schema, $defs: components.schemas }))
  return { contents, validatorOf }
}

test('every answer of every operation has a schema that says something', async () => {
  const { contents, validatorOf } = await describedBy(apiOf(await startHub()))
  for (const name of Object.keys(operations)) {
    expect(Object.keys(contents[name]).length, name).toBeGreaterThan(0)
    for (const type of Object.keys(contents[name]))
      expect(validatorOf(name, type).safeParse(true).success, name).toBe(false)
  }
})

test("a busy broker's answers fit their schemas, with no field left out", async () => {
  const started = await startHub({
    principals: [user('ann', ['a/#'], ['#'])],
    subscriptions: [{ source: { topic: 'a/+' }, target: { topic: 'b/{1}' } }],
    bridges: [{ name: 'up', url: 'tcp://127.0.0.1:1', out: [{ topic: 'b/#' }] }],
    plugins: [pluginOf('probe', (hub) => hub.operations.add('echo', (words) => words))],
  })
  const api = apiOf(started)
  const login = { username: 'ann', password: 'secret' }
  const will = { topic: 'a/will', payload: 'gone' }
  const reader = await connect(started.port, persistent('c', { ...login, will, properties: { receiveMaximum: 1 } }))
  await reader.subscribe('#')
  const writer = await connect(started.port, { clientId: 'w', ...login })
  const properties = { userProperties: { k: 'v' }, messageExpiryInterval: 600, correlationData: Buffer.of(1) }
  await writer.publish('a/1', Buffer.alloc(5000, 255), { retain: true, properties })
  await writer.publish('denied', 'x')
  await attempt(started.port, { ...login, password: 'wrong' })

  const { contents, validatorOf } = await describedBy(api)
  const client = { clientId: 'c' }
  const past = { since: 600_000, until: 0 }
  const inputs = {
    ...Object.fromEntries(
      Object.entries(operations)
        .filter(
          ([name, { method, input }]) =>
            method === 'GET' && input.safeParse({}).success && !/^(cluster|reload|prom)/.test(name),
        )
        .map(([name]) => [name, {}]),
    ),
    'route-test': { topic: 'a/1' },
    'route-test.subscribe': { filter: 'b/#', user: 'ann' },
    'trie.match': { topic: 'a/1' },
    'retained.show': { topic: 'a/1' },
    'sessions.show': client,
    'sessions.queue': client,
    'sessions.purge': client,
    'subscriptions.add': { ...client, filter: 'x' },
    'subscriptions.remove': { ...client, filter: 'x' },
    publish: { topic: 'a/2', payload: 'x' },
    'retained.import': { messages: [{}] },
    'retained.delete': { filter: 'a/#' },
    'plugins.call': { name: 'probe', operation: 'echo' },
    'plugins.unload': { name: 'probe' },
    'bridges.stop': { name: 'up' },
    'clients.kick': client,
    'sessions.delete': client,
    trace: past,
  }
  for (const [name, input] of Object.entries(inputs)) {
    const check = (type, answer) =>
      expect(
        validatorOf(name, type).safeParse(answer).error?.issues,
        `${name}: ${JSON.stringify(answer)}`,
      ).toBeUndefined()
    if (contents[name][JSON_TYPE]) check(JSON_TYPE, await api.call(name, input))
    if (contents[name][LINES_TYPE]) for (const line of await api.all(name, input)) check(LINES_TYPE, line)
  }
})
