import { connect as connectTls } from 'node:tls'
import { describe, expect, it } from 'vitest'
import { serverCertificate } from '../../support/certificates.js'
import { startHub, startServe } from '../../support/hub.js'
import { attempt, connect, connectPacket, open } from '../../support/raw-client.js'
import { login, PRINCIPALS } from '../trace/support.js'
import { expectFindings, expectHealthy, pastOf, printed } from './support.js'

describe('why a client cannot get in, or does not stay', () => {
  it('Why does it reconnect for ever?', async () => {
    const running = await startHub()
    const twins = []
    for (let turn = 0; turn < 5; turn++) twins.push(await connect(running.port, { clientId: 'esp' }))
    const addresses = [...running.logged.join('').matchAll(/from (127.0.0.1:\d+)/g)]
      .slice(-2)
      .map(([, address]) => address)
    expect(addresses).toHaveLength(2)
    await expectFindings(running, ['duplicate-client-id'], ['share the id esp', '4 takeovers a minute', ...addresses])
    await running.skip(180_000)
    await expectHealthy(running)
  })

  it('Why did it time out?', async () => {
    const running = await startHub()
    for (const clientId of ['one', 'two']) await (await connect(running.port, { clientId, keepalive: 10 })).ping()
    await running.skip(16_000)
    await expectFindings(
      running,
      ['keepalive-timeout', 'keepalive-timeout'],
      [
        /one timed out: silent for [\d.]+ s after a PINGREQ, with a keepalive of 10 s/,
        /event-loop lag in the minute before: \d+ ms/,
        'disconnected at the same moment: two',
        'disconnected at the same moment: one',
      ],
    )
    await running.skip(3_600_000)
    await expectHealthy(running)
    expect(await printed('doctor', '--since', '2h')).toContain('one timed out')
  })

  it('Who is failing to log in?', async () => {
    const running = await startHub({ principals: PRINCIPALS })
    for (const password of ['hunter2', 'hunter3']) await attempt(running.port, login('sensor', 'a', { password }))
    const output = await expectFindings(
      running,
      ['login-refused'],
      ['a at 127.0.0.1 cannot log in as sensor: the password is wrong', '2 times'],
    )
    expect(output + (await pastOf('--json'))).not.toContain('hunter')
    await connect(running.port, login('sensor', 'a'))
    await expectHealthy(running)
  })

  it('What does this TLS error mean?', async () => {
    const { certificate } = serverCertificate({ days: 3 })
    const running = await startHub({ listen: ['tcp://127.0.0.1:0', 'ssl://127.0.0.1:0'], certificate })
    const [plain, secure] = running.urls.map((url) => Number(new URL(url).port))
    for (const port of [plain, secure])
      await new Promise((failed) => connectTls({ host: '127.0.0.1', port }).on('error', failed))
    ;(await open(secure)).send(connectPacket())
    await fetch(`http://127.0.0.1:${plain}/`).catch(() => {})
    await expectFindings(
      running,
      ['certificate', 'certificate', 'wrong-transport', 'wrong-transport', 'wrong-transport'],
      [
        "The broker's certificate expires within 3 days",
        'does not trust',
        'speaks TLS, but this listener is plain MQTT',
        'MQTT without TLS on a TLS port',
        'speaks HTTP',
      ],
    )
  })

  it('Malformed how?', async () => {
    const running = await startHub()
    const client = await connect(running.port, { clientId: 'z2m', version: 4 })
    client.send(Buffer.from('\x30\x05\x00\x03a/#', 'latin1'))
    await expectFindings(
      running,
      ['malformed-packet'],
      ['z2m sends a malformed packet: PUBLISH: the topic at byte 4 contains a wildcard'],
    )
  })

  it('Why does one message kill the link, on its way in?', async () => {
    const running = await startHub({ message: { length: { max: 2000 } } })
    const client = await connect(running.port, { clientId: 'z2m', version: 4 })
    client.send(client.message('t', 'x'.repeat(3000)))
    await expectFindings(
      running,
      ['oversize-packet'],
      ['PUBLISH of 3008 bytes is over the limit of 2000 (message.length.max)'],
    )
    await running.reload({})
    await expectHealthy(running)
  })

  it('Why does one message kill the link, on its way out?', async () => {
    const running = await startHub()
    await (await connect(running.port)).publish('devices', 'x'.repeat(5000), { retain: true })
    for (let round = 0; round < 3; round++) {
      const small = await connect(running.port, { clientId: 'esp', version: 4 })
      await small.subscribe('devices', 0)
      await small.receive()
      await small.hangUp()
    }
    await expectFindings(
      running,
      ['oversize-packet'],
      ['esp drops its connection right after it is sent 5012 bytes on devices'],
    )
    expect(await pastOf('--client', 'esp')).toContain('last sent to it: 5012 bytes on devices')
  })

  it('Fresh install is unreachable', async () => {
    const { output, file, url, folder } = await startServe()
    for (const words of [file, url, 'anyone on this machine', `${folder}/data`]) expect(output.stderr).toContain(words)
  })
})
