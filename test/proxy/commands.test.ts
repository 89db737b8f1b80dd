import { execFileSync } from 'node:child_process'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { describe, expect, it } from 'vitest'
import { freePort, startMosquitto } from '../bridge/support.js'
import { hubctl, tempFolder } from '../support/cli.js'
import { eventually } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { attempt, connect } from '../support/raw-client.js'
import { startProxyCommand } from './support.js'

const jsonLines = ({ stdout }) =>
  stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line))
const json = async (...args) => JSON.parse((await hubctl([...args, '--json'])).stdout)

describe.skipIf(lacks('mosquitto', 'mosquitto_passwd'))('in front of Mosquitto', () => {
  it('one doctor names a shared id, a wrong password, a silently denied publish and a timeout', async () => {
    const folder = tempFolder()
    writeFileSync(join(folder, 'passwords'), '')
    writeFileSync(join(folder, 'acl'), 'user plant\ntopic read plant/#\ntopic write plant/line1/#\n')
    execFileSync('mosquitto_passwd', ['-b', join(folder, 'passwords'), 'plant', 'right'])
    const settings = [`password_file ${folder}/passwords`, `acl_file ${folder}/acl`, 'max_queued_messages 100']
    const { port, output } = await startProxyCommand((await startMosquitto({ folder, settings })).url)
    expect(output.stderr).toContain("the broker will see every client at the proxy's address")
    const login = (clientId, fields) => ({ version: 4, clientId, username: 'plant', password: 'right', ...fields })

    const sleepy = await connect(port, login('sleepy', { keepalive: 1 }))
    const dash = await connect(port, login('dash'))
    await dash.subscribe('plant/#')
    const sensor = await connect(port, login('sensor'))
    await sensor.publish('plant/line2/temp', '20')
    await sensor.publish('plant/line1/temp', '21')
    await dash.receive()
    await attempt(port, login('typo', { password: 'wrong' }))
    await sleepy.closed()
    for (let count = 0; count < 3; count++) await connect(port, login('twin'))

    const findings = await json('doctor')
    expect(Object.fromEntries(findings.map(({ code, summary }) => [code, summary]))).toEqual({
      'duplicate-client-id': expect.stringContaining('twin'),
      'login-refused': expect.stringContaining('typo'),
      'not-delivered': expect.stringMatching(/^dash never got .*plant\/line2\/temp.*acknowledged it to sensor/),
      'keepalive-timeout': expect.stringContaining('sleepy'),
    })
    const [clients, subscriptions, topics, trie, reload] = await Promise.all([
      json('clients', 'list'),
      json('subscriptions', 'list'),
      json('topics', 'list'),
      hubctl(['trie']),
      hubctl(['reload']),
    ])
    expect(clients.map(({ clientId }) => clientId).sort()).toEqual(['dash', 'sensor', 'twin'])
    expect(subscriptions).toMatchObject([{ clientId: 'dash' }])
    expect(topics).toContainEqual(expect.objectContaining({ topic: 'plant/line1/temp', payload: '21' }))
    expect(trie.stdout).toContain('dash')
    expect(reload).toMatchObject({ code: 1, stderr: expect.stringContaining('A proxy') })
  })

  it('records across a restart, with no password, and keeps a second proxy out of its folder', async () => {
    const { url } = await startMosquitto()
    const data = tempFolder()
    const first = await startProxyCommand(url, ['--data', data])
    const sensor = await connect(first.port, { clientId: 'sensor', username: 'u', password: 'secret' })
    await sensor.publish('plant/temp', '21.5')
    await sensor.disconnect()
    const second = await hubctl(['proxy', '--to', url, '--data', data, '--listen', 'tcp://127.0.0.1:0'])
    expect(second).toMatchObject({ code: 1, stderr: expect.stringContaining('Another proxy') })
    first.child.kill('SIGTERM')
    expect((await first.done).code).toBe(0)

    const stopped = await hubctl(['doctor', '--from', data])
    expect(stopped).toMatchObject({ code: 0, stdout: expect.stringContaining('clients that connect by another way') })

    await startProxyCommand(url, ['--data', data])
    const past = ['--since', '1h', '--until', 'now', '--json']
    const bundle = join(tempFolder(), 'bundle')
    const [trace, plot] = await Promise.all([
      hubctl(['trace', ...past]),
      hubctl(['plot', 'plant/temp', ...past]),
      hubctl(['bundle', bundle]),
    ])
    const message = expect.objectContaining({
      payload: '21.5',
      past: true,
      from: expect.objectContaining({ clientId: 'sensor' }),
    })
    expect(jsonLines(trace)).toContainEqual(message)
    expect(jsonLines(trace)).toContainEqual(expect.objectContaining({ type: 'gap', reason: 'proxy-down' }))
    expect(trace.stdout).not.toContain('secret')
    expect(jsonLines(plot)).toMatchObject([{ value: 21.5 }])
    expect(jsonLines(await hubctl(['trace', '--from', bundle, '--json']))).toContainEqual(message)
  })

  it('keeps payloads out of a bundle too with --no-payloads', async () => {
    const run = await startProxyCommand((await startMosquitto()).url, ['--data', tempFolder(), '--no-payloads'])
    await (await connect(run.port)).publish('plant/temp', 'private-value')
    await eventually(async () => expect((await hubctl(['topics', 'list'])).stdout).toContain('private-value'))
    const bundle = join(tempFolder(), 'bundle')
    expect((await hubctl(['bundle', bundle])).stdout).toContain('without payloads')
    const text = gunzipSync(readFileSync(bundle)).toString()
    expect(text).toContain('plant/temp')
    expect(text).not.toContain('private-value')
  })

  it('reports at the end how a client coped', async () => {
    const run = await startProxyCommand((await startMosquitto()).url, ['--fault', 'cut:puback', '--record', '0'])
    const device = await connect(run.port, { clientId: 'device', version: 4, clean: false })
    device.send(device.message('t', 'x'))
    await device.closed()
    run.child.kill('SIGINT')
    const { code, stdout } = await run.done
    expect(code).toBe(0)
    expect(stdout).toMatch(/^device +cut ×1\n.*did not resend 1 unacknowledged message\n.*had not connected again/)
  })
})

describe('hubctl proxy', () => {
  it('says that the broker is dead, and doctor does too', async () => {
    const run = await startProxyCommand(`mqtt://127.0.0.1:${await freePort()}`)
    await expect(attempt(run.port)).rejects.toThrow('closed')
    await eventually(() => expect(run.output.stderr).toMatch(/Cannot reach mqtt:.*nothing listens there/))
    expect(await json('doctor')).toMatchObject([{ code: 'broker-unreachable' }])
  })

  it.each([
    [['--to', 'mqtt://localhost:1884'], 'connect to itself'],
    [['--to', 'mqtt://user:secret@127.0.0.1:1'], 'may not hold a login'],
    [['--to', 'mqtt://127.0.0.1:1', '--listen', 'ssl://127.0.0.1:0'], 'needs a certificate'],
    [['--to', 'mqtts://127.0.0.1:1', '--ca', 'no-such.pem'], 'no-such.pem'],
    [['--to', 'mqtt://127.0.0.1:1', '--fault', 'drop:ack'], 'no packet type'],
  ])('refuses %j', async (args, why) => {
    const { code, stderr } = await hubctl(['proxy', ...args])
    expect({ code, stderr }).toEqual({ code: 2, stderr: expect.stringContaining(why) })
    expect(stderr).not.toContain('secret')
  })
})
