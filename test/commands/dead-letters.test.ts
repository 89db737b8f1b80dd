import { expect, test } from 'vitest'
import { HOUR, KIB, numbersOf, padded, park } from '../broker/support.js'
import { apiOf } from '../support/api.js'
import { hubctl } from '../support/cli.js'
import { eventually, startHub } from '../support/hub.js'
import { connect, numbers, persistent, texts } from '../support/raw-client.js'

const MONTH = 31 * 24 * HOUR
const user = (username, permit = ['#']) => ({
  username,
  password: username,
  permissions: [
    { action: 'pub', permit: ['#'] },
    { action: 'sub', permit },
  ],
})
const login = (username) => ({ version: 4, username, password: username })
const PRINCIPALS = { principals: [user('ann'), user('bob')] }

/** A hub on which ann's session `s` has expired, with the payloads on `t/a` and then on `t/b`. */
async function expired(payloads, config = {}) {
  const started = await startHub({ ...PRINCIPALS, ...config })
  await park(started.port, 's', 't/#', login('ann'))
  const publisher = await connect(started.port, login('bob'))
  for (const topic of ['t/a', 't/b']) await publisher.publishAll(topic, payloads)
  await publisher.disconnect()
  await started.skip(MONTH)
  return started
}

const alarmsOf = ({ hub }) => hub.monitor.alarms.list().map(({ id }) => id)

test('dead letters are listed, raise an alarm and show in doctor until they are retried, also after a restart', async () => {
  const started = await (await expired(numbers(3))).restart()
  const api = apiOf(started)
  const listed = JSON.parse((await hubctl(['dead-letters', 'list', '--json'])).stdout)
  expect(listed.map(({ payload }) => payload)).toEqual([...numbers(3), ...numbers(3)])
  expect(listed[0]).toMatchObject({ clientId: 's', username: 'ann', reason: 'expired', topic: 't/a', qos: 1 })
  const table = await hubctl(['dead-letters', 'list', '--limit', '2'])
  expect(table.stdout).toMatch(/^CLIENT.*\n(s +expired .*t\/a.*\n){2}$/)
  expect(table.stderr).toContain('6 dead letters')
  expect(alarmsOf(started)).toEqual(['dead_letters'])
  expect(await api.call('doctor', {})).toMatchObject([{ code: 'dead-letters', count: 6 }])
  expect((await api.call('metrics', {})).stats['deadletters/count']).toBe(6)
  expect(await api.all('sessions.list', {})).toEqual([])

  expect(await hubctl(['dead-letters', 'retry'])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('Queued 6'),
  })
  await eventually(() => expect(alarmsOf(started)).toEqual([]))
  const { port } = await started.restart()
  await (await connect(port, login('bob'))).publishAll('t/a', ['new'])
  const back = await connect(port, persistent('s', login('ann')))
  expect(back.connack.sessionPresent).toBe(true)
  expect(texts(await back.receive(7))).toEqual([...numbers(3), ...numbers(3), 'new'])
})

test('a retry obeys the current permits, and gives nothing to another user with the client id', async () => {
  const started = await expired(numbers(2))
  const { port, broker } = started
  const retry = () => apiOf(started).call('dead-letters.retry', { client: 's' })
  await park(port, 's', 't/#', login('bob'))
  const refused = await hubctl(['dead-letters', 'retry'])
  expect(refused).toMatchObject({ code: 1, stdout: expect.stringContaining('another user has the client id') })
  await apiOf(started).call('sessions.delete', { clientId: 's' })

  await started.reload({ principals: [user('ann', ['t/b'])] })
  const back = await connect(port, persistent('s', login('ann')))
  expect(await retry()).toMatchObject({ retried: 2, kept: 2 })
  expect((await back.receive(2)).map(({ topic }) => topic)).toEqual(['t/b', 't/b'])
  await started.reload(PRINCIPALS)
  expect(await retry()).toMatchObject({ retried: 2, kept: 0 })
  expect(texts(await back.receive(2))).toEqual(numbers(2))
  expect(broker.deadLetters.queues.size).toBe(0)
})

test('letters of several reasons go back in the order of publication, with those that were in flight', async () => {
  const started = await startHub(PRINCIPALS)
  const { port } = started
  const publisher = await connect(port, login('bob'))
  await park(port, 's', 't/#', login('ann'))
  for (const text of padded(40, 10 * KIB)) await publisher.publishAll(`t/${Number.parseInt(text, 10) % 2}`, [text])
  await started.reload({ principals: [user('ann', ['t/0']), user('bob')] })
  const reader = await connect(port, persistent('s', login('ann')))
  for (const _ of numbers(20)) await reader.next('publish')
  await reader.disconnect()
  await started.skip(MONTH)
  const again = await started.restart()
  const api = apiOf(again)
  const { groups } = await api.call('dead-letters.summary', {})
  expect(groups).toMatchObject([
    { reason: 'not-permitted', count: 20 },
    { reason: 'expired', count: 20 },
  ])
  await api.call('dead-letters.retry', {})
  const last = await again.restart()
  expect(numbersOf(await (await connect(last.port, persistent('s', login('ann')))).receive(40))).toEqual(numbers(40))
})

test('replay publishes an export byte for byte, and delete ends the alarm', async () => {
  const payloads = [Buffer.from([0, 255, 1]), Buffer.from('x'.repeat(100 * KIB))]
  const started = await expired(payloads)
  const { stdout } = await hubctl(['dead-letters', 'export', '--client', 's'])
  expect(await hubctl(['dead-letters', 'delete'])).toMatchObject({ code: 1, stderr: expect.stringContaining('--yes') })
  const stderr = expect.stringContaining('no dead letters for other, but there are for s')
  for (const [command, code] of Object.entries({ list: 0, export: 0, retry: 1, delete: 1 }))
    expect(await hubctl(['dead-letters', command, '--client', 'other'])).toMatchObject({ code, stderr })
  expect((await hubctl(['dead-letters', 'delete', '--yes'])).stdout).toContain('Deleted 4 dead letters')
  await eventually(() => expect(alarmsOf(started)).toEqual([]))
  expect(started.broker.backlog.slots.count).toBe(0)

  const other = await startHub({ name: 'other' })
  const reader = await connect(other.port)
  await reader.subscribe('t/#', 1)
  expect((await hubctl(['replay', '-', '--url', other.url], { input: stdout })).code).toBe(0)
  expect((await reader.receive(4)).map(({ payload }) => payload)).toEqual([...payloads, ...payloads])
})

test('a loss raises an alarm that outlasts a restart, until its record is deleted', async () => {
  const first = await expired(padded(12, 10 * KIB), { storage: { max: '1m' } })
  const started = await first.restart({ ...PRINCIPALS, storage: { max: '1m' } })
  const publisher = await connect(started.port, login('bob'))
  for (const name of numbers(4)) {
    await park(started.port, name, name, login('bob'))
    await publisher.publishAll(name, padded(21, 10 * KIB))
  }
  const again = await started.restart()
  expect(alarmsOf(again)).toContain('messages_lost')
  expect(await apiOf(again).call('dead-letters.delete', { losses: true })).toMatchObject({ deleted: 0, losses: 1 })
  await eventually(() => expect(alarmsOf(again)).not.toContain('messages_lost'))
  expect(alarmsOf(again)).toContain('dead_letters')
})

test('a trace reports dead letters as a problem', async () => {
  const api = apiOf(await expired(numbers(2)))
  const lines = []
  for await (const line of api.stream('trace', { since: 2 * MONTH, problems: true })) {
    if (line.type === 'live') break
    lines.push(line)
  }
  expect(lines).toContainEqual(
    expect.objectContaining({ type: 'dead-letter', clientId: 's', code: 'expired', messages: 4 }),
  )
})
