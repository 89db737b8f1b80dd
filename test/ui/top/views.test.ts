import { describe, expect, test } from 'vitest'
import { BrokerGone } from '../../../src/api/protocol.js'
import { columnsOf, plain } from '../../../src/ui/top/widgets/text.js'
import { apiOf } from '../../support/api.js'
import { connectClient, eventually, startHub } from '../../support/hub.js'
import { nodeConfig, startNats } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { KEY, openTop } from './support.js'

const { UP, RIGHT, LEFT, END, ESCAPE, ENTER } = KEY

async function subscriber({ url }, clientId, filters, options = {}) {
  const client = await connectClient(url, { clientId, ...options })
  await client.subscribeAsync(filters, { qos: 1 })
  return client
}

test('the overview has rates, alarms, the busiest clients and topics, and the listeners', async () => {
  const started = await startHub()
  const top = await openTop(started)
  await top.sees('no alarms', started.url)
  const sensor = await connectClient(started.url, { clientId: 'sensor' })
  await sensor.publishAsync('plant/temp', '21', { qos: 1 })
  started.hub.monitor.alarms.raise('test', { severity: 'critical', title: 'Hot', summary: 'The rack is hot' })
  await top.sees(/Received .*▇/, '1 alarm', 'The rack is hot', /sensor .*plant\/temp/, '1 open')
})

test('the overview shows a bridge going down', async () => {
  const far = await startHub({ name: 'far' })
  const bridges = [{ name: 'cloud', url: `mqtt://127.0.0.1:${far.port}`, out: [{ topic: 'plant/#' }] }]
  const top = await openTop(await startHub({ bridges }))
  await top.sees(/● cloud +connected/)
  await far.hub.listeners.stopOne(far.url)
  await top.sees(/○ cloud +down/)
})

test.skipIf(lacks('nats-server'))("the overview lists a cluster's nodes", async () => {
  const nats = await startNats()
  const one = await startHub(nodeConfig(nats, 'one'))
  const two = await startHub(nodeConfig(nats, 'two'))
  await connectClient(two.url)
  const top = await openTop(one)
  await top.sees(/● one \(this\) +0 clients/, /● two +1 client/)
})

describe('sessions', () => {
  test('are searched, sorted and scrolled past the rows that were fetched', async () => {
    const started = await startHub()
    for (let at = 10; at < 60; at++) await connectClient(started.url, { clientId: `device-${at}` })
    await subscriber(started, 'keen', ['a/#', 'b'])
    const top = await openTop(started)
    top.press('2')
    await top.sees('›● device-10', '1/51')
    top.press(END)
    await top.sees('›● keen', /subscriptions +a\/#/, /window +0 of/, /queue +empty/)
    top.press('/ICE-42\r')
    await top.sees('finds 1', '›● device-42')
    top.press(ESCAPE, 'SS')
    await top.sees('by subscriptions', '›● keen')
    top.press('r')
    await top.sees('›● device-59')
  })

  test('a kick needs a yes, and hits the client that was named', async () => {
    const started = await startHub()
    const named = await connectClient(started.url, { clientId: 'named', clean: false })
    const top = await openTop(started)
    top.press('2')
    await top.sees('›● named')
    top.press('x')
    await top.sees('Kick named?')
    top.press(ENTER)
    await top.loses('Kick named?')
    await named.publishAsync('still/here', '', { qos: 1 })
    top.press('x')
    const newcomer = await connectClient(started.url, { clientId: 'a-newcomer' })
    await top.sees('a-newcomer', '›● named', 'Kick named?')
    top.press('y')
    await top.sees('Kicked named', '›○ named', /last disconnect .*kicked/)
    expect([named.connected, newcomer.connected]).toEqual([false, true])
  })
})

describe('the trie', () => {
  test('folds, and highlights what a typed topic matches', async () => {
    const started = await startHub({
      subscriptions: [{ source: { topic: 'plant/+/alarm' }, target: { topic: 'siren' } }],
    })
    await subscriber(started, 'dash', ['plant/+/temp', 'plant/a/#', 'yard/gate'])
    const top = await openTop(started)
    top.press('3')
    await top.sees(/alarm +→ siren/, /temp +● dash/, 'gate')
    top.press(LEFT)
    expect(await top.sees('›▸ plant')).not.toContain('siren')
    top.press('/plant/a/temp')
    const lit = await top.sees('Who gets plant/a/temp', '2 subscriptions')
    expect(lit.match(/\S+ ✓/g)).toEqual(['temp ✓', '# ✓'])
    top.press('/+')
    await top.sees(/topic: plant\/a\/temp\/\+█ .*wildcard/)
    top.press(ESCAPE)
    await top.sees('›▸ plant', 'Subscriptions')
  })

  test('pages through a wide node, and finds a match beyond the page', async () => {
    const started = await startHub()
    await subscriber(
      started,
      'dash',
      Array.from({ length: 250 }, (_, at) => `in/${1000 + at}`),
    )
    const top = await openTop(started)
    top.press('3')
    await top.sees('›▸ in')
    top.press(RIGHT)
    await top.sees('1000')
    top.press(END)
    await top.sees(/›.*50 more/)
    top.press(RIGHT)
    await top.sees('200 before', '1200')
    top.press('/in/1249')
    await top.sees('1249 ✓', '249 more')
  })
})

test('the topic tree has last values and retained marks, and a search narrows it', async () => {
  const started = await startHub()
  const sensor = await connectClient(started.url, { clientId: 'sensor' })
  await sensor.publishAsync('plant/state', 'running', { qos: 1, retain: true })
  await sensor.publishAsync('plant/temp', '21.5', { qos: 1 })
  const top = await openTop(started)
  top.press('4')
  await top.sees(/state .* R running/, /temp .* 1 +21\.5/)
  await sensor.publishAsync('plant/temp', '22.5')
  await top.sees(/temp .* 2 +22\.5/)
  top.press(END)
  await top.sees('─ plant/temp ─', /published .* by sensor/)
  top.press('/sta\r')
  await top.loses('22.5')
  top.press(ESCAPE)
  await top.sees('22.5')
})

test('a search finds topics at any depth, and long topics keep their ends in every view', async () => {
  const started = await startHub()
  const node = await connectClient(started.url, { clientId: 'node' })
  const prefix = 'spBv1.0/Plant Hamburg/DDATA/packaging line 12'
  await apiOf(started).call('retained.import', { messages: [{ topic: `${prefix}/old/motor-0`, payload: 'kept' }] })
  for (const name of ['motor-1', 'motor-2', 'valve']) await node.publishAsync(`${prefix}/${name}`, '1', { qos: 1 })
  const top = await openTop(started)
  await top.sees(/spBv.*….*\/motor-1 /, /spBv.*….*\/motor-2 /)
  top.press('4', '/MOTOR\r')
  expect(await top.sees(/….*old\/motor-0 .* R kept/, /….*\/motor-1 /, /….*\/motor-2 /)).not.toContain('valve')
  top.press('/s\r')
  await top.sees('No topic contains that text')
  top.press('5')
  await eventually(async () => {
    await node.publishAsync(`${prefix}/motor-3`, '1')
    expect(plain(top.frames.at(-1))).toMatch(/spBv.*….*\/motor-3 /)
  })
})

describe('the flow', () => {
  const tracing = ({ broker }, attached) => eventually(() => expect(broker.events.routed.heard).toBe(attached))

  test('filters, pauses, and is attached only while it runs', async () => {
    const started = await startHub()
    const dash = await subscriber(started, 'dash', 'plant/#')
    const top = await openTop(started)
    await tracing(started, false)
    top.press('5/plant/#\r')
    await tracing(started, true)
    await eventually(async () => {
      await dash.publishAsync('yard/gate', 'open')
      await dash.publishAsync('plant/temp', '21')
      expect(top.frames.at(-1)).toContain('plant/temp')
    })
    expect(await top.sees(/plant\/temp +dash +→ 1 sent +21/)).not.toContain('yard/gate')
    top.press(UP)
    await top.sees('paused', /→ dash +plant\/#/)
    await tracing(started, false)
    top.press(' ')
    await tracing(started, true)
    top.press('\t')
    await tracing(started, false)
  })

  test('takes a sample of a flood, and says so', async () => {
    const started = await startHub()
    const flooder = await connectClient(started.url)
    const top = await openTop(started)
    top.press('5')
    await tracing(started, true)
    for (let at = 0; at < 20_000; at++) flooder.publish('flood', String(at))
    await top.sees(/a sample: [\d,]+ skipped/, '∅ nobody')
  })
})

test("doctor's findings come with their fix, and the runtime with its gauges", async () => {
  const started = await startHub()
  const top = await openTop(started)
  top.press('6')
  await top.sees('No problems found')
  const phone = await connectClient(started.url, { clientId: 'phone' })
  await phone.publishAsync('cmnd/relay', 'ON', { retain: true })
  await top.sees('›! retained-command', 'fix ')
  top.press('7')
  await top.sees('CPU', 'Loop lag', 'GC pauses', /heap +[\d.]+ MiB of/, /descriptors +\d+/, `pid ${process.pid}`)
})

test.each([
  [80, 24],
  [60, 18],
  [100, 50],
])('at %ix%i every view keeps its shape, whatever clients send', async (columns, rows) => {
  const started = await startHub()
  const name = `温度計👨‍👩‍👧🇩🇪e\u0301\u202e${'長'.repeat(60)}`
  const client = await subscriber(started, name, `cmnd/${name}`)
  const top = await openTop(started, { columns, rows })
  for (const view of '123456') {
    top.press(view)
    await eventually(async () => {
      await client.publishAsync(`cmnd/${name}`, '\u001b]0;title\u0007\u001b[2J\u009b', { retain: true, qos: 1 })
      expect(top.frames.at(-1)).toMatch(view === '6' ? 'retained-command' : /温度計|…長/)
    })
    const lines = (await top.sees(`${['Overview', 'Sessions', 'Trie', 'Topics', 'Flow', 'Doctor'][view - 1]}`)).split(
      '\n',
    )
    expect(lines).toHaveLength(rows)
    expect(new Set(lines.filter((line) => /^[│╭╰]/.test(line)).map(columnsOf))).toEqual(new Set([columns]))
  }
  const colours = new RegExp(`${ESCAPE}\\[\\d+m|\n`, 'g')
  expect(top.frames.join('').replace(colours, '')).not.toMatch(/[\p{Cc}\u202e]/u)
})

test('it carries on after the broker restarts', async () => {
  let started = await startHub()
  let back = false
  const find = async () => {
    if (!back) throw new BrokerGone('Not yet')
    return apiOf(started)
  }
  const top = await openTop(started, { find })
  top.press('2')
  await top.sees('No client has connected')
  await started.hub.stop()
  await top.sees('reconnecting')
  started = await started.restart()
  back = true
  await connectClient(started.url, { clientId: 'returner' })
  await top.sees('no alarms', '● returner')
})
