import { expect, test } from 'vitest'
import { operations } from '../../../src/api/operations.js'
import { fastHash } from '../../../src/auth/password.js'
import { hubctl } from '../../support/cli.js'
import { startHub } from '../../support/hub.js'

const inputOf = (scopes) => ({
  api: {
    listen: 'http://127.0.0.1:0',
    tokens: Object.entries(scopes).map(([token, scope]) => ({ token: fastHash(token), scope })),
  },
})
const statusOf = async ({ hub }, token, method, path) => {
  const response = await fetch(hub.api.url + path, { method, headers: { authorization: `Bearer ${token}` } })
  await response.body.cancel()
  return response.status
}

/** The operations that get past the token's check by any way of calling them. An unknown field keeps them from running. */
async function reachedBy(started, token) {
  const reached = []
  for (const [name, { method, path }] of Object.entries(operations)) {
    const ways = [
      [method, `${path.replace(/{\w+}/g, 'x')}?unknown`],
      ['POST', `/v1/call/${name}?unknown`],
      ['POST', `/v1/call/${name}?unknown&node=hubctl&reach=alone`],
    ]
    const statuses = await Promise.all(ways.map((way) => statusOf(started, token, ...way)))
    if (statuses.some((status) => status !== 403)) reached.push(name)
  }
  return reached
}

test('a metrics token gets the metrics alone', async () => {
  const started = await startHub(inputOf({ scraper: 'metrics' }))
  expect((await reachedBy(started, 'scraper')).sort()).toEqual(['health', 'metrics', 'metrics.history', 'prometheus'])
  expect(await statusOf(started, 'scraper', 'GET', '/metrics')).toBe(200)
})

test('a read-only token changes nothing, and gets no backup, which has the hashes of passwords', async () => {
  const started = await startHub(inputOf({ viewer: 'read' }))
  const reached = await reachedBy(started, 'viewer')
  expect(reached).toEqual(expect.arrayContaining(['status', 'trace', 'users.list', 'prometheus']))
  expect(reached).not.toContain('cluster.backup')
  expect(reached.filter((name) => operations[name].method !== 'GET')).toEqual(['payloads.decode'])
  const run = (...args) => hubctl([...args, '--hub', started.hub.api.url], { env: { HUBCTL_TOKEN: 'viewer' } })
  expect(await run('clients', 'list')).toMatchObject({ code: 0 })
  expect(await run('users', 'add', 'eve')).toMatchObject({ code: 1, stderr: expect.stringContaining('read-only') })
})

test('a reload narrows a token that was in use', async () => {
  const started = await startHub(inputOf({ ops: 'admin' }))
  expect(await statusOf(started, 'ops', 'POST', '/v1/bans?client=c')).toBe(200)
  await started.reload(inputOf({ ops: 'read' }))
  expect(await statusOf(started, 'ops', 'DELETE', '/v1/bans?client=c')).toBe(403)
})
