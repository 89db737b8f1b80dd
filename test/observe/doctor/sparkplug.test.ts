import { expect, test } from 'vitest'
import { apiOf } from '../../support/api.js'
import { connectClient, eventually, startHub } from '../../support/hub.js'
import { byAlias, edgeNode, sparkplug } from '../../support/sparkplug.js'
import { expectHealthy } from './support.js'

/** Waits for one finding, and returns its text. */
const onlyFinding = (started, code) =>
  eventually(async () => {
    const findings = await apiOf(started).call('doctor', {})
    expect(findings.map((finding) => finding.code)).toEqual([code])
    return [findings[0].summary, ...findings[0].evidence].join('\n')
  })

const hasLeft = (started, clientId) =>
  eventually(() => expect(started.broker.sessions.get(clientId)?.connection).toBeUndefined())

test('a node whose seq wraps, and that is born again, dies and returns, is healthy', async () => {
  const started = await startHub()
  const node = await (await edgeNode(started, 'Line1')).birth()
  await Promise.all(Array.from({ length: 300 }, (_, at) => node.data(at)))
  await node.birth()
  await node.data(1)
  node.client.stream.destroy()
  await hasLeft(started, 'Line1')
  await (await (await edgeNode(started, 'Line1', { bdSeq: 4 })).birth()).data(2)
  await expectHealthy(started)
})

test('a birth from before the time asked about still counts', async () => {
  const started = await startHub()
  const node = await (await edgeNode(started, 'Line1')).birth()
  await node.data(1)
  started.clock.skipped.wall += 3_600_000
  await node.data(2)
  await expectHealthy(started)
})

test('data with no birth', async () => {
  const started = await startHub()
  await (await edgeNode(started, 'Line1')).data(1)
  expect(await onlyFinding(started, 'sparkplug-no-birth')).toMatch(/Line1\/Press .*\n.*no birth since it connected/)
})

test('data with no new birth after a reconnect', async () => {
  const started = await startHub()
  await (await (await edgeNode(started, 'Line1')).birth()).client.endAsync()
  await Object.assign(await edgeNode(started, 'Line1'), { seq: 2 }).data(1)
  expect(await onlyFinding(started, 'sparkplug-no-birth')).toMatch('no birth since it reconnected')
})

test("a device's data with no DBIRTH after its node's rebirth", async () => {
  const started = await startHub()
  const node = await (await edgeNode(started, 'Line1')).birth()
  await node.send('NBIRTH', sparkplug({ metrics: [{ name: 'bdSeq', value: 3 }] }))
  await node.data(1)
  expect(await onlyFinding(started, 'sparkplug-no-birth')).toMatch('no DBIRTH since')
})

test('an unknown alias', async () => {
  const started = await startHub()
  await (await (await edgeNode(started, 'Line1')).birth()).send('DDATA', byAlias(5, 42))
  expect(await onlyFinding(started, 'sparkplug-no-birth')).toMatch('unknown alias: 42')
})

test('a gap in seq', async () => {
  const started = await startHub()
  const node = await (await edgeNode(started, 'Line1')).birth()
  node.seq += 3
  await node.data(1)
  expect(await onlyFinding(started, 'sparkplug-sequence')).toMatch('5 followed 1')
})

test.each([
  [null, 'no will'],
  [{ topic: 'status/line1' }, 'goes to status/line1'],
  [{ payload: 'offline' }, 'no Sparkplug payload'],
  [{ payload: sparkplug({ metrics: [{ name: 'bdSeq', value: 9 }] }) }, 'its will has bdSeq 9, and its birth 3'],
])('a bad will, before it is ever published: %#', async (will, words) => {
  const started = await startHub()
  await (await edgeNode(started, 'Line1', { will })).birth()
  started.clock.skipped.wall += 3_600_000
  expect(await onlyFinding(started, 'sparkplug-will')).toMatch(words)
})

test('a client that relays several nodes needs no will for them', async () => {
  const started = await startHub()
  const relay = await connectClient(started.url)
  for (const name of ['Line1', 'Line2'])
    await relay.publishAsync(`spBv1.0/Plant/NBIRTH/${name}`, sparkplug({ seq: 0 }), { qos: 1 })
  await expectHealthy(started)
})

test('a retained command, until it is deleted', async () => {
  const started = await startHub()
  const host = await connectClient(started.url, { clientId: 'scada' })
  const reboot = sparkplug({ metrics: [{ name: 'Node Control/Reboot', value: true }] })
  await host.publishAsync('spBv1.0/Plant/NCMD/Line1', reboot, { qos: 1, retain: true })
  expect(await onlyFinding(started, 'sparkplug-retained')).toMatch(/"Node Control\/Reboot":true}\nwritten by scada/)
  await host.publishAsync('spBv1.0/Plant/NCMD/Line1', '', { qos: 1, retain: true })
  await expectHealthy(started)
})

test('retained data', async () => {
  const started = await startHub()
  await (await (await edgeNode(started, 'Line1')).birth()).data(1, { retain: true })
  expect(await onlyFinding(started, 'sparkplug-retained')).toMatch('data is retained on spBv1.0/Plant/DDATA')
})

test('a storm of rebirths, with who asked for them', async () => {
  const started = await startHub()
  const [node, host] = [await edgeNode(started, 'Line1'), await connectClient(started.url, { clientId: 'scada' })]
  const rebirth = sparkplug({ metrics: [{ name: 'Node Control/Rebirth', value: true }] })
  for (let round = 0; round < 20; round++) {
    await host.publishAsync('spBv1.0/Plant/NCMD/Line1', rebirth, { qos: 1 })
    await (await node.birth()).data(round)
  }
  expect(await onlyFinding(started, 'sparkplug-rebirths')).toMatch('scada asked for it')
})

test("what the recorder excludes is no gap, and hides no other node's", async () => {
  const started = await startHub({ recorder: { exclude: ['spBv1.0/+/NDATA/Line1'] } })
  const [hidden, lossy] = [await edgeNode(started, 'Line1'), await edgeNode(started, 'Line2')]
  for (const node of [hidden, lossy]) await node.birth()
  await hidden.send('NDATA', Buffer.alloc(0))
  lossy.seq++
  for (const node of [hidden, lossy]) await node.data(1)
  expect(await onlyFinding(started, 'sparkplug-sequence')).toMatch('Plant/Line2')
})
