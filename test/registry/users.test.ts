import { join } from 'node:path'
import { expect, test } from 'vitest'
import { fastHash } from '../../src/auth/password.js'
import { backUpStore } from '../../src/store/backup.js'
import { apiOf } from '../support/api.js'
import { tempFolder } from '../support/cli.js'
import { startHub } from '../support/hub.js'
import { attempt, connect, numbers, persistent, texts } from '../support/raw-client.js'
import { codeOf, loginOf, roles } from './support.js'

async function start(input = { roles }) {
  const started = await startHub(input)
  const api = apiOf(started)
  const add = async (username, role) => loginOf(await api.call('users.add', { username, role }))
  return { ...started, api, add }
}
const principal = (username) => ({ username, password: fastHash('secret'), role: 'operator' })

test('a user logs in at once, with the permits of its role', async () => {
  const started = await start()
  const login = await started.add('d1', 'device')
  const client = await connect(started.port, login)
  expect(await client.subscribe('dev/d1/#')).toBe(1)
  expect(await client.subscribe('dev/d2/#')).toBe(0x87)
  expect(await codeOf(started, { ...login, password: Buffer.from('wrong') })).toBe(0x86)
  const rows = await started.api.all('users.list', {})
  expect(rows).toEqual([{ username: 'd1', role: 'device', hashKind: 'fast', passwordSetAt: expect.any(String) }])
  const { publishers } = await started.api.call('route-test', { topic: 'dev/d1/x' })
  expect(publishers).toMatchObject([{ username: 'd1' }])
})

test('a chosen password gets a slow hash', async () => {
  const started = await start()
  const user = { username: 'ann', password: 'tulips' }
  const added = await started.api.call('users.add', user)
  expect(added).toMatchObject({ hashKind: 'scrypt', hasPermits: false })
  expect(added).not.toHaveProperty('password')
  expect(await (await connect(started.port, loginOf(user))).subscribe('t')).toBe(0x87)
})

test("a principal has its role's permissions besides its own", async () => {
  const permissions = [{ action: 'sub', deny: ['secret/#'] }]
  const { port } = await start({ roles, principals: [{ ...principal('ann'), permissions }] })
  const client = await connect(port, loginOf({ username: 'ann', password: 'secret' }))
  expect([await client.subscribe('t'), await client.subscribe('secret/t')]).toEqual([1, 0x87])
})

test('the first user ends open access, for good', async () => {
  const started = await start({})
  const before = await connect(started.port)
  const client = await connect(started.port, await started.add('ann'))
  expect(await before.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x87 }])
  expect(await client.subscribe('#')).toBe(1)
  await started.api.call('users.remove', { username: 'ann' })
  await client.closed()
  expect(await codeOf(started)).toBe(0x87)
  const again = await started.restart()
  expect([await codeOf(again), await codeOf(again, loginOf({ username: 'x', password: 'y' }))]).toEqual([0x87, 0x86])
})

test('a new password disconnects its user alone, and a new role nobody', async () => {
  const started = await start()
  const [one, other] = [await started.add('d1', 'operator'), await started.add('d2', 'operator')]
  const [first, second] = [await connect(started.port, one), await connect(started.port, other)]
  await second.subscribe('t')
  const renewed = loginOf(await started.api.call('users.passwd', { username: 'd1' }))
  expect(await first.closed()).toMatchObject([{ reasonCode: 0x87 }])
  expect(await codeOf(started, one)).toBe(0x86)
  await started.api.call('users.set-role', { username: 'd2', role: 'device' })
  await (await connect(started.port, renewed)).publish('t', 'no longer for d2')
  await second.expectNothing()
})

test('a login that waits for its slow hash does not outlive the password', async () => {
  const started = await start()
  const user = { username: 'ann', password: 'tulips' }
  await started.api.call('users.add', user)
  const { login } = started.hub.access
  started.hub.access.login = async function (...args) {
    const result = await login.apply(this, args)
    await started.api.call('users.passwd', { username: 'ann' })
    return result
  }
  expect(await codeOf(started, loginOf(user))).toBe(0x87)
})

test('users and their sessions outlast a reload and a restart, and are in a backup', async () => {
  const started = await start()
  const login = await started.add('d1', 'device')
  const device = await connect(started.port, persistent('d1', login))
  await device.subscribe('dev/d1/#')
  await device.disconnect()
  await started.reload({ roles })
  const folder = tempFolder()
  await backUpStore(join(started.folder, 'data'), join(folder, 'data'))
  for (const again of [await started.restart(), await startHub({ roles }, { folder })]) {
    await apiOf(again).call('publish', { topic: 'dev/d1/cmd', payload: 'go', qos: 1 })
    expect(texts(await (await connect(again.port, persistent('d1', login))).receive())).toEqual(['go'])
  }
})

test('a clash with the config is an error, from either side', async () => {
  const input = { roles, principals: [principal('ann')] }
  const started = await start(input)
  for (const name of ['users.add', 'users.passwd', 'users.remove'])
    await expect(started.api.call(name, { username: 'ann' })).rejects.toThrow('ann is a principal')
  await started.add('d1', 'device')
  await expect(started.add('d1')).rejects.toThrow('already a user d1')
  await expect(started.add('d2', 'toString')).rejects.toThrow('no role toString')
  const clashing = { roles, principals: [principal('d1')] }
  await expect(started.reload(clashing)).rejects.toThrow('added: d1')
  await expect(started.reload({ ...input, roles: { operator: roles.operator } })).rejects.toThrow('no role device')
  await expect(started.restart(clashing)).rejects.toThrow('added: d1')
})

test('an import is all or nothing, and can be repeated', async () => {
  const started = await start()
  const { api } = started
  const users = numbers(3).map((username) => ({ username, hash: fastHash('secret'), role: 'device' }))
  await expect(api.call('users.import', { users: [...users, { username: 'x', role: 'none' }] })).rejects.toThrow(
    'no role',
  )
  expect(await api.call('users.import', { users, dryRun: true })).toMatchObject({ added: 3 })
  expect(await api.all('users.list', {})).toEqual([])
  await api.call('users.import', { users })
  const { unchanged, passwords } = await api.call('users.import', { users: [...users, { username: 'new' }] })
  expect([unchanged, await codeOf(started, loginOf(passwords[0]))]).toEqual([3, 0])
  const changed = [{ username: '1', password: '0f8fad5b-d9cb-469f-a165-70867728950e' }]
  await expect(api.call('users.import', { users: changed })).rejects.toThrow('already a user 1')
  await api.call('users.import', { users: changed, replace: true })
  expect(await api.all('users.list', { search: '1' })).toMatchObject([{ role: 'device', hashKind: 'fast' }])
  expect(await codeOf(started, loginOf(changed[0]))).toBe(0)
})

test('users are refused when memory is short, and bans are not', async () => {
  const { api } = await start({ limits: { state: '200KiB' } })
  const users = numbers(1000).map((username) => ({ username }))
  await expect(api.call('users.import', { users })).rejects.toThrow('limits.state')
  expect(await api.call('bans.add', { client: 'c' })).toMatchObject({ by: 'client' })
})

test("deleting a user's sessions lets a device move to a login of its own", async () => {
  const started = await start()
  const [shared, own] = [await started.add('shared', 'operator'), await started.add('d1', 'device')]
  await (await connect(started.port, persistent('d1', shared))).disconnect()
  const [stays, other] = [await connect(started.port, persistent('d2', shared)), await connect(started.port, own)]
  expect((await attempt(started.port, persistent('d1', own))).connack.reasonCode).toBe(0x87)
  const remove = (input) => started.api.call('sessions.delete-of-user', { username: 'shared', ...input })
  expect(await remove({ offline: true })).toMatchObject({ deleted: 1 })
  await connect(started.port, persistent('d1', own))
  expect(await remove({ clientId: 'd1' })).toMatchObject({ deleted: 0 })
  expect(await remove({})).toMatchObject({ deleted: 1 })
  await stays.closed()
  await other.ping()
})
