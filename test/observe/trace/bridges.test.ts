import { expect, it } from 'vitest'
import { renderFindings } from '../../../src/ui/views/findings.js'
import {
  edgeConfig,
  freePort,
  publishAll,
  reaches,
  startEdge,
  startScripted,
  subscriber,
} from '../../bridge/support.js'
import { apiOf } from '../../support/api.js'
import { hubctl } from '../../support/cli.js'
import { eventually, startHub } from '../../support/hub.js'
import { numbers } from '../../support/raw-client.js'
import { startTrace, startTraceCommand } from './support.js'

const BOTH_WAYS = { out: [{ topic: 'up/#' }], in: [{ topic: 'down/#' }] }
const findingsOf = (running) => apiOf(running).call('doctor', {})

it('marks a bridge as recipient and as sender, and finds nothing wrong with it', async () => {
  const remote = await startScripted()
  const edge = await startEdge(remote.url, BOTH_WAYS)
  const reader = await subscriber(edge, 'down/#')
  const { output } = await startTraceCommand(['up/#', 'down/#'])
  await publishAll(edge, 'up/a', ['1'])
  remote.link.send({ cmd: 'publish', topic: 'down/a', payload: '2' })
  await reader.receive()
  for (const words of [
    '→ bridge cloud  up/# qos 1  sent',
    'bridge cloud acknowledged up/a',
    'down/a  qos 0  from bridge cloud',
  ]) {
    await eventually(() => expect(output.stdout).toContain(words))
  }
  expect((await hubctl(['route-test', 'up/a'])).stdout).toContain('→ bridge cloud  up/# qos 0  would be sent')
  expect(await findingsOf(edge)).toEqual([])
  await edge.hub.bridges.switch('cloud', false)
  const problems = await hubctl(['trace', '--problems', '--since', '1m', '--timeout', '0'])
  expect(problems).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^── .*\n.*the recording had not started\n$/),
  })
})

it('finds a bridge that is down, once, until it is up', async () => {
  const port = await freePort()
  const edge = await startHub(edgeConfig(`mqtt://127.0.0.1:${port}`, BOTH_WAYS))
  await publishAll(edge, 'up/a', numbers(1500))
  await eventually(() => expect(edge.hub.monitor.alarms.size).toBe(1))
  expect(renderFindings(await findingsOf(edge))).toMatch(
    /Bridge cloud is down: nothing listens.*waiting to be forwarded: 1500.*1 finding\./s,
  )
  await startHub({ listen: [`tcp://127.0.0.1:${port}`] })
  await edge.hub.bridges.switch('cloud', true)
  await reaches(edge, { state: 'connected', backlog: 0 })
  expect(await findingsOf(edge)).toEqual([])
})

it.each(['out', 'in'])('finds a ring of %s bridges', async (way) => {
  const hubs = [await startHub({ name: 'a' }), await startHub({ name: 'b' }), await startHub({ name: 'c' })]
  for (const [index, hub] of hubs.entries()) {
    await hub.reload(edgeConfig(hubs[(index + 1) % 3].url, { [way]: [{ topic: '#' }] }, { name: 'abc'[index] }))
    await reaches(hub, { state: 'connected' })
  }
  const traces = await Promise.all(hubs.map((hub) => startTrace(hub, { problems: true })))
  await publishAll(hubs[0], 't', ['1'])
  await eventually(() => expect(traces.flatMap((trace) => trace.of('delivery'))).toMatchObject([{ code: 'hop-limit' }]))
  const findings = (await Promise.all(hubs.map(findingsOf))).flat()
  expect(findings).toMatchObject([{ code: 'loop', summary: expect.stringContaining('bridges form a ring') }])
})
