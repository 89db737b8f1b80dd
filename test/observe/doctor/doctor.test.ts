import { describe, expect, it, onTestFinished } from 'vitest'
import { hubctl } from '../../support/cli.js'
import { connectClient, eventually, startHub } from '../../support/hub.js'
import { attempt, connect, numbers, open, persistent } from '../../support/raw-client.js'
import { login, PRINCIPALS, route, startTraceCommand } from '../trace/support.js'
import { codesOf, expectFindings, expectHealthy, pastOf, printed } from './support.js'

describe('a healthy broker', () => {
  it('has no findings, whatever ordinary things its clients do', async () => {
    const running = await startHub({ principals: PRINCIPALS })
    const { port } = running
    const wall = await connect(port, login('dash', 'wall'))
    for (const filter of ['plant/#', 'light/get', 'sensor1/t', 'pump-a/t', 'deep/+']) await wall.subscribe(filter, 0)
    const desk = await connect(port, login('dash', 'desk'))
    for (const topic of ['plant/a/keys', 'light/set', 'sensor2/t', 'pump-b/t', 'deep/a/b', 'nobody'])
      await desk.publishAll(topic, numbers(5))
    for (const topic of ['light/state', 'home/settings', 'homeassistant/switch/cmd/config'])
      await desk.publish(topic, 'x', { retain: true })
    const will = { topic: 'plant/a/state', payload: 'offline', retain: true }
    await connect(port, login('sensor', 'a', { will }))
    await (await connect(port, login('sensor', 'a', { will }))).hangUp()
    const away = await connect(port, persistent('away', login('dash', 'away')))
    await away.subscribe('queued')
    await away.disconnect()
    await desk.publishAll('queued', numbers(20))
    await (await open(port)).hangUp()
    await running.skip(30_000)
    await expectHealthy(running)
    expect(await hubctl(['doctor'])).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/^✓ No problems found.\n… Not covered .*: the recording had not started.\n$/),
    })
    expect(await printed('doctor', '--json')).toBe('[]\n')
  })
})

describe('what people cannot find out elsewhere', () => {
  it('Who published this?', async () => {
    const { port } = await startHub({ principals: PRINCIPALS })
    await (await connect(port, login('sensor', 'a'))).publish('plant/a/t', '21')
    expect(await pastOf('plant/a/t')).toMatch(/plant\/a\/t {2}qos 1 {2}from a \(sensor at 127.0.0.1:\d+\)\n.*21/)
  })

  it('Why did my publish vanish?', async () => {
    const running = await startHub({ principals: PRINCIPALS })
    const sensor = await connect(running.port, login('sensor', 'a', { version: 4 }))
    await sensor.publishAll('plant/b/t', numbers(3))
    await sensor.subscribe('cmd/#')
    await expectFindings(
      running,
      ['denied-publish', 'denied-subscribe'],
      [
        'sensor may not publish to plant/b/t',
        'the nearest is permit plant/%c/#',
        '3 times',
        'sensor may not subscribe to cmd/#',
      ],
    )
    await running.reload({ principals: [{ ...PRINCIPALS[1], username: 'sensor' }] })
    await expectHealthy(running)
  })

  it('Why does the relay switch by itself?', async () => {
    const running = await startHub()
    const phone = await connect(running.port, { clientId: 'phone' })
    for (const topic of ['cmnd/relay/POWER', "z2m/Bo's lamp/set"]) await phone.publish(topic, 'ON', { retain: true })
    const relay = await connect(running.port)
    await relay.subscribe('cmnd/#')
    await relay.receive()
    await expectFindings(
      running,
      ['retained-command', 'retained-command'],
      [
        'written by phone',
        'replays since the broker started: 1',
        'hubctl retained delete cmnd/relay/POWER',
        "hubctl retained delete 'z2m/Bo'\\''s lamp/set'",
      ],
    )
    for (const topic of ['cmnd/relay/POWER', "z2m/Bo's lamp/set"]) await phone.publish(topic, '', { retain: true })
    await expectHealthy(running)
  })

  it('Which messages were dropped?', async () => {
    const running = await startHub({ limits: { queue: '1MiB' } })
    const slow = await connect(running.port, { clientId: 'slow' })
    await slow.subscribe('video/#', 0)
    slow.socket.pause()
    const camera = await connect(running.port)
    await camera.publish('unwanted', 'x')
    while (running.broker.counters.drops['queue-full'] === 0)
      await camera.publishAll('video/1', Array(20).fill('x'.repeat(50_000)))
    expect(await printed('doctor')).toMatch(
      /dropping.*\n.*Messages for slow are dropped: the subscriber reads too slowly.*\n.*\n.*topic: video\/1\n.*limits.queue/,
    )
  })

  it('Which messages are piling up?', async () => {
    const running = await startHub()
    const away = await connect(running.port, persistent('away'))
    await away.subscribe('t')
    await away.disconnect()
    await (await connect(running.port)).publishAll('t', numbers(1200))
    await expectFindings(
      running,
      ['backlog'],
      ['1200 messages wait for away, which is offline', 'sessions delete away'],
    )
    await (await connect(running.port, persistent('away'))).receive(1200)
    await expectHealthy(running)
  })

  it('Connected, but nothing arrives', async () => {
    const running = await startHub()
    const stuck = await connect(running.port, { clientId: 'stuck', properties: { receiveMaximum: 2 } })
    await stuck.subscribe('t')
    await (await connect(running.port)).publishAll('t', numbers(5))
    await running.skip(20_000)
    await expectFindings(
      running,
      ['stalled'],
      ['2 of 2 in use, with 3 more waiting', /packet id 1 on t, no PUBACK for \d+ s/],
    )
    await stuck.receive(5)
    await stuck.ping()
    await expectHealthy(running)
  })

  it('Is there a loop?', async () => {
    await expect(startHub({ subscriptions: [route('a', 'b'), route('b', 'a')] })).rejects.toThrow(/a → b.*b → a/)
    const running = await startHub({ subscriptions: numbers(70).map((at) => route(`t/${at}`, `t/${Number(at) + 1}`)) })
    const trace = await startTraceCommand(['t/64', '--count', '1'])
    await (await connect(running.port)).publish('t/0', 'x')
    expect((await trace.done).stdout).toMatch(/↳ t\/1 .*↳ t\/65 .*dropped: it has been copied too often/s)
    await expectFindings(running, ['loop'], ['suggests a loop', 'hubctl trace t/64'])
  })

  it('The topic looks right', async () => {
    const running = await startHub()
    const dash = await connectClient(running.url, { clientId: 'dash' })
    await dash.subscribeAsync(['home/+/temp', 'garden/temperature'])
    const sensor = await connect(running.port, { clientId: 'sensor' })
    await sensor.publishAll('Home/kitchen/temp', numbers(4))
    await sensor.publishAll('garden/temprature', numbers(3))
    expect(await printed('route-test', 'home/kitchen/temp/')).toMatch(
      /home\/\+\/temp {2}of dash\n.*the topic has a trailing slash/,
    )
    await (await connect(running.port, { clientId: 'explorer' })).subscribe('#', 0)
    await expectFindings(
      running,
      ['near-miss', 'near-miss'],
      [
        'letter case: the topic has "Home" where the filter has "home"',
        'not delivered to dash',
        'Publish to garden/temperature',
      ],
    )
    await sensor.publish('home/kitchen/temp', '1')
    await dash.subscribeAsync('garden/temprature')
    await expectHealthy(running)
  })

  it('My persistent session lost messages', async () => {
    const running = await startHub()
    const { port } = running
    await (await connect(port, { clientId: 'no-expiry', clean: false })).disconnect()
    for (const [clientId, qos] of [
      ['at-qos0', 0],
      ['wiped', 1],
    ]) {
      const client = await connect(port, persistent(clientId))
      await client.subscribe('t', qos)
      await client.disconnect()
    }
    await (await connect(port)).publishAll('t', numbers(3))
    await connect(port, { clientId: 'wiped' })
    await expectFindings(running, Array(3).fill('session-not-kept'), [
      'no-expiry asks to resume its session, but gives it no expiry',
      /at-qos0 has a persistent session, but misses QoS 0 messages.*\n.*\n.*filter at QoS 0: t/,
      'The session of wiped ended with messages waiting: its client came back with a clean start',
    ])
    await connect(port, persistent('no-expiry'))
    await running.reload({ sessions: { queue: { qos0: true } } })
    expect(await codesOf(running)).toEqual(['session-not-kept'])
  })

  it('Shown offline while online', async () => {
    const running = await startHub()
    const options = { clientId: 'lamp', will: { topic: 'tele/lamp/LWT', payload: 'Offline', retain: true } }
    await connect(running.port, options)
    const lamp = await connect(running.port, options)
    await expectFindings(
      running,
      ['stale-will'],
      ['lamp is connected', 'payload: Offline', 'why the will fired: another connection took its client id'],
    )
    expect(await pastOf('tele/#')).toMatch(/the will of lamp .* fired on tele\/lamp\/LWT: another connection/)
    await lamp.publish('tele/lamp/LWT', 'Online', { retain: true })
    await expectHealthy(running)
  })

  it('Who is flooding?', async () => {
    const { port } = await startHub()
    const [calm, flooder] = [await connect(port, { clientId: 'calm' }), await connect(port, { clientId: 'flooder' })]
    await calm.publish('calm/t', 'x')
    const flood = setInterval(() => flooder.send(flooder.message('flood/t', 'x', { qos: 0 })), 5)
    onTestFinished(() => clearInterval(flood))
    expect(await printed('clients', 'list', '--busiest')).toMatch(/flooder.*\n.*calm/)
    await eventually(async () =>
      expect(await printed('topics', 'list', '--busiest')).toMatch(/flood\/t.*flooder.*\n.*calm/),
    )
  })
})

it('puts the worst first, reports alarms while they last, and sums up a long list', async () => {
  const running = await startHub({ limits: { connections: 1 } })
  const client = await connect(running.port)
  for (const index of numbers(25)) await client.publish(`cmnd/${index}`, 'x', { retain: true })
  await attempt(running.port)
  const { alarms } = running.hub.monitor
  alarms.raise('fan', { severity: 'critical', title: 'The fan stands still', summary: '0 rpm' })
  await expectFindings(
    running,
    ['critical-alarm', 'limit-reached', ...Array(10).fill('retained-command')],
    ['0 rpm', 'limits.connections', 'and 15 more like it', '27 findings'],
  )
  alarms.clear('fan')
  expect(await codesOf(running)).not.toContain('critical-alarm')
})
