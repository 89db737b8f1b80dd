import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { startMosquitto } from '../bridge/support.js'
import { apiOf } from '../support/api.js'
import { hubctl, tempFolder } from '../support/cli.js'
import { startHub } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { connect, numbers } from '../support/raw-client.js'

describe.skipIf(lacks('mosquitto'))('retained import --url', () => {
  test('copies more than Mosquitto queues for a client, with each QoS and property', async () => {
    const mosquitto = await startMosquitto({ settings: ['max_queued_messages 1000'] })
    const client = await connect(mosquitto.port)
    for (const number of numbers(1200)) await client.publish(`state/${number}`, number, { retain: true })
    const properties = { contentType: 'image/png', correlationData: Buffer.of(1) }
    await client.publish('image', Buffer.of(0, 255), { qos: 2, retain: true, properties })
    await client.publish('plain', 'x', { qos: 0, retain: true })
    const api = apiOf(await startHub())
    const run = await hubctl(['retained', 'import', '--url', mosquitto.url])
    expect(run).toMatchObject({ code: 0, stdout: 'Imported 1,202 retained messages\n' })
    const [image, plain, ...states] = await api.all('retained.list', {})
    expect(image).toMatchObject({
      payload: 'AP8=',
      qos: 2,
      properties: { contentType: 'image/png', correlationData: 'AQ==' },
    })
    expect(plain.qos).toBe(0)
    expect(states.filter(({ topic, payload, qos }) => topic === `state/${payload}` && qos === 1)).toHaveLength(1200)
  })

  test('says so when the broker holds more than it sent', async () => {
    const acl = join(tempFolder(), 'acl')
    writeFileSync(acl, 'topic write #\ntopic read open/#\ntopic read $SYS/#\n')
    const mosquitto = await startMosquitto({ settings: [`acl_file ${acl}`, 'sys_interval 1'] })
    const client = await connect(mosquitto.port)
    for (const topic of ['open/1', ...numbers(200)]) await client.publish(topic, 'x', { retain: true })
    await client.subscribe('$SYS/broker/retained messages/count', 0)
    while (Number((await client.next('publish')).text) < 201);
    await startHub()
    expect(await hubctl(['retained', 'import', '--url', mosquitto.url])).toMatchObject({
      code: 1,
      stdout: 'Imported 1 retained message\n',
      stderr: expect.stringMatching(/holds \d+ more retained messages/),
    })
  })
})

test('retained import takes what sub --json wrote, without what came live', async () => {
  const old = await startHub()
  const client = await connect(old.port)
  const properties = { contentType: 'application/cbor', messageExpiryInterval: 3600 }
  await client.publish('meter', Buffer.from('a1617401', 'hex'), { retain: true, properties })
  const { stdout } = await hubctl(['sub', '#', '--url', old.url, '--json', '--count', '1'])
  expect(JSON.parse(stdout).decoded).toEqual({ t: 1 })
  await old.hub.stop()
  const api = apiOf(await startHub())
  const changed = (fields) => `${JSON.stringify({ ...JSON.parse(stdout), ...fields })}\n`
  const input =
    stdout + changed({ topic: 'live', retain: false }) + changed({ topic: 'stale', time: '2020-01-01T00:00:00Z' })
  const run = await hubctl(['retained', 'import', '-', '--json'], { input })
  expect(JSON.parse(run.stdout)).toMatchObject({ imported: 1, skipped: 1, expired: 1 })
  expect(await api.all('retained.list', {})).toMatchObject([{ topic: 'meter', payload: 'oWF0AQ==', qos: 1 }])
  expect(await hubctl(['retained', 'import'])).toMatchObject({ code: 2 })
})
