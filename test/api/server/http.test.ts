import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { ApiClient } from '../../../src/api/client/client.js'
import { operations } from '../../../src/api/operations.js'
import { BrokerGone } from '../../../src/api/protocol.js'
import { MAX_WAITING_PER_ADDRESS } from '../../../src/api/server/token-guard.js'
import { hashPassword } from '../../../src/auth/password.js'
import { serverCertificate } from '../../support/certificates.js'
import { hubctl, ROOT } from '../../support/cli.js'
import { connectClient, eventually, startHub } from '../../support/hub.js'

const TOKEN = 'open sésame'
const listen = 'http://127.0.0.1:0'

async function startApi(input = {}, algorithm = 'sha256') {
  const tokens = [await hashPassword('another', algorithm), await hashPassword(TOKEN, algorithm)]
  const started = await startHub({ ...input, api: { listen, tokens, ...input.api } })
  const { url } = started.hub.api
  async function ask(line, { token = TOKEN, body, headers } = {}) {
    const [method, path] = line.split(' ')
    const authorization = token && { authorization: `Bearer ${Buffer.from(token).toString('latin1')}` }
    const sent = typeof body === 'object' ? JSON.stringify(body) : body
    const response = await fetch(url + path, { method, body: sent, headers: { ...authorization, ...headers } })
    const text = await response.text()
    const json = response.headers.get('content-type') === 'application/json' ? JSON.parse(text) : undefined
    return { status: response.status, headers: response.headers, text, json }
  }
  return { ...started, ask, apiUrl: url }
}

test('only the health check is open', async () => {
  const { ask } = await startApi()
  const open = []
  for (const [name, { method, path }] of Object.entries(operations)) {
    for (const line of [`${method} ${path.replace(/{\w+}/, 'x')}`, `POST /v1/call/${name}`]) {
      if ((await ask(line, { token: null })).status !== 401) open.push(line)
    }
  }
  expect(open).toEqual(['GET /health', 'POST /v1/call/health'])
  expect((await ask('GET /nowhere', { token: null })).headers.get('www-authenticate')).toBe('Bearer')
})

test('a scrypt token works, and neither a wrong one nor the hash does', async () => {
  const { ask, hub, logged } = await startApi({}, 'scrypt')
  expect((await ask('GET /v1/status')).status).toBe(200)
  for (const token of ['guess', hub.config.api.tokens[1].token])
    expect((await ask('GET /v1/status', { token })).status).toBe(401)
  expect(logged.join('')).toContain('wrong token')
  expect(logged.join('')).not.toContain('guess')
})

test('an address that keeps failing is slowed, and then refused', async () => {
  const { ask } = await startApi()
  for (let guess = 0; guess < 9; guess++) await ask('GET /v1/status', { token: 'wrong' })
  const guesses = Array.from({ length: 2 * MAX_WAITING_PER_ADDRESS }, () => ask('GET /v1/status', { token: 'wrong' }))
  expect(new Set((await Promise.all(guesses)).map(({ status }) => status))).toEqual(new Set([401, 429]))
  expect((await ask('GET /v1/status')).status).toBe(200)
})

test('a reload revokes a token, also from a stream that is open', async () => {
  const { ask, reload, apiUrl } = await startApi()
  const lines = new ApiClient({ url: apiUrl, token: TOKEN }).stream('trace', {})
  await lines.next()
  await reload({ api: { listen, tokens: [await hashPassword('new', 'sha256')] } })
  await expect(lines.next()).rejects.toThrow('tokens changed')
  expect((await ask('GET /v1/status')).status).toBe(401)
  expect((await ask('GET /v1/status', { token: 'new' })).status).toBe(200)
})

test('a stream tells its reader when the broker stops', async () => {
  const { hub, apiUrl } = await startApi()
  const lines = new ApiClient({ url: apiUrl, token: TOKEN }).stream('trace', {})
  await lines.next()
  await hub.stop()
  await expect(lines.next()).rejects.toThrow(new BrokerGone('The broker stopped'))
})

test('each kind of failure has its status and names its cause', async () => {
  const { ask } = await startApi({ message: { length: { max: '1KiB' } } })
  const publish = (body) => ['POST /v1/publish', body]
  for (const [[line, body], status, cause] of [
    [['GET /v1/nothing'], 404, 'no such operation'],
    [['GET /v1/clients/nobody'], 404, 'nobody'],
    [['GET /v1/clients/%zz'], 400, 'percent'],
    [['PUT /v1/clients/x'], 405, 'GET or DELETE'],
    [['GET /v1/clients?limit=many'], 400, 'limit'],
    [['GET /v1/clients?limt=1'], 400, 'limt'],
    [['DELETE /v1/retained'], 400, 'filter: is missing'],
    [['POST /v1/reload'], 422, 'without a config file'],
    [publish('{"topic'), 400, 'not a JSON object'],
    [publish({ topic: 'a/#', payload: '' }), 400, 'wildcard'],
    [publish({ topic: '$SYS/a', payload: '' }), 400, '$SYS'],
    [publish({ topic: 'a', payload: '!!', encoding: 'base64' }), 422, 'base64'],
    [publish({ topic: 'a', payload: 'x'.repeat(2000) }), 413, 'payload'],
    [publish({ topic: 'a', payload: 'x'.repeat(8e6) }), 413, 'request'],
  ]) {
    const answer = await ask(line, { body })
    expect([line, answer.status, answer.json.failure.message]).toEqual([line, status, expect.stringContaining(cause)])
  }
})

test('no input makes an operation fail with a bug', async () => {
  const { ask, url } = await startApi()
  await connectClient(url, { clientId: 'a' })
  const names = Object.keys(operations).filter((name) =>
    /^(clients|sessions|subscriptions|retained|topics|trie|publish)/.test(name),
  )
  const text = fc.oneof(
    fc.constantFrom('a', '', '#', '+/a', '$share/g/a', '\ud800', '\0'),
    fc.string({ unit: 'binary' }),
  )
  const calls = fc.constantFrom(...names).chain((name) => {
    const fields = Object.keys(operations[name].input.shape).filter((field) => field !== 'measure')
    const value = fc.oneof({ weight: 4, arbitrary: text }, { weight: 1, arbitrary: fc.jsonValue() })
    return fc.tuple(fc.constant(name), fc.dictionary(fc.constantFrom(...fields), value, { maxKeys: 3 }))
  })
  const answered = fc.asyncProperty(calls, async ([name, body]) => {
    expect((await ask(`POST /v1/call/${name}`, { body })).status).toBeLessThan(500)
  })
  await fc.assert(answered, { seed: 1, numRuns: 400 })
})

test('a client is listed, subscribed, sent to, unsubscribed and kicked by path', async () => {
  const { ask, url } = await startApi()
  const client = await connectClient(url, { clientId: 'a/b c', protocolVersion: 5 })
  const id = encodeURIComponent('a/b c')
  expect((await ask(`GET /v1/clients/${id}`)).json.connection.protocol).toBe('5.0')
  await ask(`POST /v1/sessions/${id}/subscriptions`, { body: { filter: 't/+', qos: 1 } })
  const properties = { contentType: 'text/plain' }
  const published = await ask('POST /v1/publish', { body: { topic: 't/1', payload: 'hi', qos: 1, properties } })
  expect(published.json).toMatchObject({ outcome: 'routed', deliveries: 1 })
  await eventually(() => expect(client.messages).toMatchObject([{ payload: 'hi', qos: 1, properties }]))
  expect((await ask(`DELETE /v1/sessions/${id}/subscriptions?filter=t/+`)).status).toBe(200)
  expect((await ask('POST /v1/publish', { body: { topic: 't/1', payload: '' } })).json.outcome).toBe('no-subscribers')
  const told = new Promise((resolve) => client.once('disconnect', resolve))
  await ask(`DELETE /v1/clients/${id}`)
  expect((await told).reasonCode).toBe(0x98)
})

test('a list comes in pages, or whole as lines', async () => {
  const { ask } = await startApi()
  const messages = Array.from({ length: 250 }, (_, index) => ({ topic: `t/${1249 - index}`, payload: 'x' }))
  await ask('POST /v1/retained/import', { body: { messages } })
  expect((await ask('GET /v1/retained')).json.items).toHaveLength(100)
  const page = (await ask('GET /v1/retained?offset=1&limit=2&reverse&search=T/11')).json
  expect(page).toMatchObject({ total: 100, offset: 1, items: [{ topic: 't/1198' }, { topic: 't/1197' }] })
  const { text } = await ask('GET /v1/retained', { headers: { accept: 'application/x-ndjson' } })
  expect(text.trim().split('\n')).toHaveLength(250)
})

test('a message that cannot be kept is a 507', async () => {
  const { ask } = await startApi({ limits: { retained: '1KiB' } })
  const body = { topic: 't', payload: 'x'.repeat(2000), retain: true, qos: 1 }
  expect((await ask('POST /v1/publish', { body })).json.failure).toMatchObject({
    status: 507,
    fix: 'See limits.retained.',
  })
})

test('the config is shown without its secrets', async () => {
  const other = await startHub({ listen: ['ws://127.0.0.1:0'] })
  const { ask, hub } = await startApi({
    principals: [{ username: 'ann', password: 'hunter2', permissions: [] }],
    bridges: [{ name: 'cloud', url: `${other.url}/mqtt?token=in-the-query`, out: [{ topic: 'a' }] }],
  })
  const { text, json } = await ask('GET /v1/config')
  expect(json.principals[0].username).toBe('ann')
  expect(json.bridges[0].url).toBe(`${other.url}/mqtt?(hidden)`)
  for (const secret of ['hunter2', 'in-the-query', ...hub.config.api.tokens]) expect(text).not.toContain(secret)
})

test('OpenAPI describes every operation, and has every path that the manual names', async () => {
  const { paths } = (await (await startApi()).ask('GET /v1/openapi.json')).json
  const described = Object.values(paths).flatMap(Object.values)
  expect(described.map(({ operationId }) => operationId).sort()).toEqual(Object.keys(operations).sort())
  expect(paths['/v1/clients/{clientId}'].delete.parameters).toMatchObject([
    { name: 'clientId', in: 'path', required: true },
    { name: 'node', in: 'query', required: false },
  ])
  expect(paths['/v1/publish'].post.requestBody.content['application/json'].schema.required).toEqual([
    'topic',
    'payload',
  ])
  const named = readFileSync(join(ROOT, 'docs/api.md'), 'utf8').match(/(?<=`)\/v1\/[\w/{}]+(?=`)/g)
  expect(Object.keys(paths)).toEqual(expect.arrayContaining(named))
})

test('commands work over HTTPS with --hub, and say what is wrong when they cannot', async () => {
  const { certificate } = serverCertificate()
  const { apiUrl } = await startApi({ name: 'far', certificate, api: { listen: 'https://127.0.0.1:0' } })
  const status = (env) =>
    hubctl(['status', '--hub', apiUrl], { env: { HUBCTL_TOKEN: TOKEN, NODE_EXTRA_CA_CERTS: certificate.ca, ...env } })
  expect((await status({})).stdout).toContain('running as far')
  expect((await status({ HUBCTL_TOKEN: '' })).stderr).toContain('HUBCTL_TOKEN')
  expect((await status({ HUBCTL_TOKEN: 'wrong' })).stderr).toContain('The token is wrong')
  expect((await status({ NODE_EXTRA_CA_CERTS: undefined })).stderr).toContain('NODE_EXTRA_CA_CERTS')
})

test('a port in use stops the start with one clear line', async () => {
  const { apiUrl } = await startApi()
  await expect(startApi({ api: { listen: apiUrl } })).rejects.toThrow('(api.listen): the port is in use')
})
