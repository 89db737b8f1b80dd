import { describe, expect, it, onTestFinished } from 'vitest'
import { subscriptionsFor } from '../../src/api/observer/subscriber-source.js'
import { freePort, startMosquitto, startScripted } from '../bridge/support.js'
import { hubctl, startHubctl } from '../support/cli.js'
import { eventually } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { connect } from '../support/raw-client.js'

const linesOf = (text) =>
  text
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line))

async function startWithRetained() {
  const broker = await startMosquitto()
  const publisher = await connect(broker.port)
  await publisher.publish('plant/temp', '{"temp":21.5}', { retain: true })
  await publisher.publish('cmnd/relay/POWER', 'ON', { retain: true })
  return { ...broker, publisher }
}

describe.skipIf(lacks('mosquitto'))('--url', () => {
  it('traces retained and new messages, claims no sender, and marks the gap of a restart', async () => {
    const { url, port, folder, child, done, publisher } = await startWithRetained()
    const trace = startHubctl(['trace', 'plant/#', '--url', url, '--json'])
    const seen = (fields) =>
      eventually(() => expect(linesOf(trace.output.stdout)).toContainEqual(expect.objectContaining(fields)))
    await seen({ topic: 'plant/temp', retain: true, replayed: true, from: { kind: 'unknown' }, deliveries: [] })
    await publisher.publish('plant/temp', 'new', { qos: 2, retain: true })
    await seen({ payload: 'new', qos: 2, retain: true })
    expect(linesOf(trace.output.stdout).at(-1).replayed).toBeUndefined()
    child.kill('SIGKILL')
    await done
    await startMosquitto({ port, folder })
    await seen({ type: 'gap', reason: 'disconnected' })
    await (await connect(port)).publish('plant/temp', 'after')
    await seen({ payload: 'after' })
    expect(trace.output.stderr).toContain('Reconnecting')
  })

  it('gives top its topics, plot its points, and doctor the findings that need no sender', async () => {
    const { url, publisher } = await startWithRetained()
    const sending = setInterval(() => publisher.send({ cmd: 'publish', topic: 'live', payload: '{"temp":21.5}' }), 50)
    onTestFinished(() => clearInterval(sending))
    const [top, doctor, plot] = await Promise.all([
      hubctl(['top', '--url', url, '--filter', 'plant/#', '--json']),
      hubctl(['doctor', '--url', url, '--json']),
      hubctl(['plot', 'live', '--url', url, '--count', '1', '--json']),
    ])
    expect(JSON.parse(top.stdout).topics).toMatchObject([{ topic: 'plant/temp', retained: true }])
    expect(JSON.parse(doctor.stdout)).toMatchObject([{ code: 'retained-command' }])
    expect(doctor).toMatchObject({ code: 1, stderr: expect.stringContaining('cannot see: who sent a message') })
    expect(linesOf(plot.stdout)).toMatchObject([{ field: 'temp', value: 21.5 }])
  })
})

describe('--url', () => {
  it('logs in as the clients do, with a clean session, and leaves in order', async () => {
    const broker = await startScripted()
    const args = ['doctor', '--url', broker.url, '-u', 'ops', '--for', '1ms']
    expect(await hubctl(args, { env: { HUBCTL_PASSWORD: 'secret' } })).toMatchObject({ code: 0 })
    await eventually(() => expect(broker.got('disconnect')).toHaveLength(1))
    const [{ username, password, clean, properties }] = broker.got('connect')
    expect([username, String(password), clean, properties?.sessionExpiryInterval]).toEqual([
      'ops',
      'secret',
      true,
      undefined,
    ])
  })

  it('fails if nothing listens, and says why a flag makes no sense', async () => {
    const url = `mqtt://127.0.0.1:${await freePort()}`
    const [dead, client, login] = await Promise.all([
      hubctl(['trace', '--url', url]),
      hubctl(['trace', '--url', url, '--client', 'c']),
      hubctl(['doctor', '-u', 'ops']),
    ])
    expect(dead).toMatchObject({ code: 1, stderr: expect.stringContaining('nothing listens') })
    expect(client).toMatchObject({ code: 2, stderr: expect.stringContaining('hubctl proxy') })
    expect(login).toMatchObject({ code: 2, stderr: expect.stringContaining('--username needs --url') })
  })

  it('subscribes once to what several filters cover, and to the births of Sparkplug data', () => {
    expect(subscriptionsFor([])).toEqual(['#'])
    expect(subscriptionsFor(['a/b', 'a/#', '$SYS/#', 'a/#'])).toEqual(['a/#', '$SYS/#'])
    expect(subscriptionsFor(['spBv1.0/G/DDATA/N/#']).slice(1)).toEqual(['spBv1.0/G/NBIRTH/N', 'spBv1.0/G/DBIRTH/N/+'])
  })
})
