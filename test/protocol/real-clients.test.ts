import { spawnSync } from 'node:child_process'
import { describe, expect, test } from 'vitest'
import { startProgram } from '../support/cli.js'
import { connectClient, eventually, startServe } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { route } from './delivery/routes.js'

const permissions = ['pub', 'sub'].map((action) => ({ action, permit: ['t/#'] }))
const CONFIG = {
  principals: [
    { username: 'test', password: '9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08', permissions },
  ],
  subscriptions: [route('t', 't/topic', { retain: true })],
}

// Debian's python3-paho-mqtt installs for this interpreter alone.
const PYTHON = '/usr/bin/python3'
const lacksPaho = !process.env.HUBCTL_REQUIRE_PROGRAMS && spawnSync(PYTHON, ['-c', 'import paho.mqtt']).status !== 0
const PAHO_ECHO = `
import sys, paho.mqtt.publish as publish, paho.mqtt.subscribe as subscribe
for protocol in (3, 4, 5):
    link = dict(hostname='127.0.0.1', port=int(sys.argv[1]), auth=dict(username='test', password='test'), protocol=protocol)
    publish.single('t', 'from %d' % protocol, qos=2, retain=True, **link)
    message = subscribe.simple('t/topic', qos=2, **{**link, 'protocol': min(protocol, 4)})
    print(message.topic, message.payload.decode(), message.qos)
`

describe('against the real process', () => {
  test.skipIf(lacks('mosquitto_pub', 'mosquitto_sub'))("Mosquitto's clients and MQTT.js reach each other", async () => {
    const { url, port } = await startServe(CONFIG)
    const run = (program, version, ...args) =>
      startProgram(program, ['-h', '127.0.0.1', '-p', `${port}`, '-u', 'test', '-P', 'test', '-V', version, ...args])
        .done
    const watcher = await connectClient(url, { username: 'test', password: 'test', protocolVersion: 5 })
    await watcher.subscribeAsync('t/topic', { qos: 2 })
    const versions = ['31', '311', '5']
    for (const [qos, version] of versions.entries()) {
      await run('mosquitto_pub', version, '-t', 't', '-m', version, '-q', `${qos}`, '-r')
      await eventually(() => expect(watcher.messages[qos]).toMatchObject({ payload: version, qos }))
      const heard = await run(
        'mosquitto_sub',
        versions[2 - qos],
        '-t',
        't/topic',
        '-q',
        '2',
        '-C',
        '1',
        '-F',
        '%t %p %q',
      )
      expect(heard).toMatchObject({ code: 0, stdout: `t/topic ${version} ${qos}\n` })
    }
    expect((await run('mosquitto_pub', '5', '-t', 'other', '-m', 'x', '-q', '1')).stderr).toContain('Not authorized')
  })

  test.skipIf(lacksPaho)('Paho publishes in each version', async () => {
    const { port } = await startServe(CONFIG)
    expect(await startProgram(PYTHON, ['-c', PAHO_ECHO, `${port}`]).done).toMatchObject({
      code: 0,
      stdout: 't/topic from 3 2\nt/topic from 4 2\nt/topic from 5 2\n',
    })
  })
})
