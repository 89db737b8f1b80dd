import { writeFileSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { createAuthority, serverCertificate } from '../support/certificates.js'
import { startProgram } from '../support/cli.js'
import { connectClient, eventually, startHub, startServe } from '../support/hub.js'
import { lacks } from '../support/programs.js'

const EVERYTHING = ['pub', 'sub'].map((action) => ({ action, permit: ['#'] }))
const onLoopback = (...schemes) => schemes.map((scheme) => `${scheme}://127.0.0.1:0`)

async function startSecure(schemes, input = {}) {
  const { certificate, authority, server } = serverCertificate()
  const hub = await startHub({ listen: onLoopback(...schemes), certificate, ...input })
  return { ...hub, authority, server, certificate, ca: authority.pem.cert }
}

async function expectRoundTrip(client, topic = 't') {
  await client.subscribeAsync(topic, { qos: 1 })
  await client.publishAsync(topic, 'hello', { qos: 1 })
  await eventually(() => expect(client.messages.at(-1)).toMatchObject({ topic, payload: 'hello' }))
}

describe.skipIf(lacks('openssl'))('real clients', () => {
  test.each([4, 5])('MQTT.js at level %i reaches every transport from every other', async (protocolVersion) => {
    const { urls, ca } = await startSecure(['tcp', 'mqtt', 'ssl', 'tls', 'mqtts', 'ws', 'wss'])
    const clients = await Promise.all(urls.map((url) => connectClient(url, { ca, protocolVersion })))
    await Promise.all(clients.map((client) => client.subscribeAsync('t', { qos: 2 })))
    const sent = []
    for (const [index, client] of clients.entries()) {
      for (const qos of [0, 1, 2]) {
        const payload = `${index}`.repeat([1, 200, 700_000][qos])
        sent.push(`${qos} ${payload}`)
        await client.publishAsync('t', payload, { qos })
      }
    }
    for (const { messages } of clients) {
      await eventually(() => expect(messages.length).toBe(sent.length))
      expect(messages.map(({ qos, payload }) => `${qos} ${payload}`).sort()).toEqual(sent.sort())
    }
  })

  test.each(['tcp', 'ssl', 'ws', 'wss'])(
    'large messages stay whole while a reader on %s falls behind',
    async (scheme) => {
      const { urls, ca } = await startSecure(['tcp', scheme], { limits: { queue: '64m' } })
      const [publisher, reader] = await Promise.all(urls.map((url) => connectClient(url, { ca })))
      const payloads = [...'abcdefghijklmnopqrst'].map((letter) => letter.repeat(700_000))
      await reader.subscribeAsync('t', { qos: 1 })
      reader.stream.pause()
      for (const payload of payloads) await publisher.publishAsync('t', payload, { qos: 1 })
      reader.stream.resume()
      await eventually(() => expect(reader.messages.length).toBe(payloads.length))
      expect(reader.messages.map(({ payload }, index) => payload === payloads[index])).not.toContain(false)
    },
  )

  describe.skipIf(lacks('mosquitto_pub', 'mosquitto_sub'))("mosquitto's clients", () => {
    const cases = ['tcp', 'ssl'].flatMap((scheme) => ['31', '311', '5'].map((version) => [scheme, version]))

    test.each(cases)('publish and subscribe over %s as version %s', async (scheme, version) => {
      const { port, authority } = await startSecure([scheme])
      const args = ['-h', '127.0.0.1', '-p', `${port}`, '-V', version, '-t', 't', '-q', '2']
      if (scheme === 'ssl') args.push('--cafile', authority.cert)
      expect(await startProgram('mosquitto_pub', [...args, '-r', '-m', 'hello']).done).toMatchObject({ code: 0 })
      expect(await startProgram('mosquitto_sub', [...args, '-C', '1']).done).toMatchObject({ stdout: 'hello\n' })
    })

    test('log in by certificate', async () => {
      const { port, authority } = await startSecure(['ssl'], {
        principals: [{ username: 'gateway', permissions: EVERYTHING }],
      })
      const publishAs = ({ cert, key }) => {
        const files = ['--cafile', authority.cert, '--cert', cert, '--key', key]
        return startProgram('mosquitto_pub', [...files, '-L', `mqtts://127.0.0.1:${port}/t`, '-q', '1', '-n']).done
      }
      expect(await publishAs(authority.client('gateway'))).toMatchObject({ code: 0 })
      expect((await publishAs(authority.client('stranger'))).stderr).toContain('Connection Refused')
    })
  })

  describe.each(['ssl', 'wss'])('certificate principals on %s', (scheme) => {
    test('are named by CN, serial number or fingerprint, and by nothing else', async () => {
      const { certificate, authority } = serverCertificate()
      const [byName, bySerial, byFingerprint] = ['named', 'a', 'b'].map((name) => authority.client(name))
      const principals = [
        { username: 'named' },
        { username: 'serial', serialnumber: `${BigInt(`0x${bySerial.serialNumber}`)}` },
        { username: 'pinned', fingerprint: byFingerprint.fingerprint256 },
      ].map((principal) => ({
        ...principal,
        permissions: ['pub', 'sub'].map((action) => ({ action, permit: ['%u'] })),
      }))
      const { url } = await startHub({ listen: onLoopback(scheme), certificate, principals })
      const connect = (pem, username) => connectClient(url, { ca: authority.pem.cert, ...pem, username })

      await expectRoundTrip(await connect(byName.pem), 'named')
      await expectRoundTrip(await connect(bySerial.pem), 'serial')
      await expectRoundTrip(await connect(byFingerprint.pem, 'pinned'), 'pinned')
      for (const [pem, username] of [
        [{}, 'named'],
        [byName.pem, 'serial'],
        [authority.client('pinned').pem, 'pinned'],
        [authority.client('named', { days: -1 }).pem, 'named'],
        [createAuthority().client('named').pem, 'named'],
      ]) {
        await expect(connect(pem, username)).rejects.toThrow('Connection refused')
      }
    })
  })

  test('a CA that the process trusts verifies no client', async () => {
    const { certificate, authority } = serverCertificate()
    const system = createAuthority('System CA')
    const input = {
      listen: onLoopback('ssl'),
      certificate,
      principals: [{ username: 'gateway', permissions: EVERYTHING }],
    }
    const { url, output } = await startServe(input, { env: { NODE_EXTRA_CA_CERTS: system.cert } })
    const connect = (issuer) => connectClient(url, { ca: authority.pem.cert, ...issuer.client('gateway').pem })
    await expect(connect(system)).rejects.toThrow('Connection refused')
    await expectRoundTrip(await connect(authority))
    expect(output.stderr).toContain('is not signed by certificate.ca')
  })

  test('a renewed certificate is picked up automatically, and nobody is dropped', async () => {
    const { url, ca, server, hub } = await startSecure(['ssl'])
    const before = await connectClient(url, { ca })
    const next = createAuthority('Next CA')
    const { pem } = next.server({ days: 900 })
    const { expires } = hub.listeners.certificate()
    writeFileSync(server.cert, pem.cert)
    writeFileSync(server.key, pem.key)
    await eventually(() => expect(hub.listeners.certificate().expires).toBeGreaterThan(expires))
    await expectRoundTrip(await connectClient(url, { ca: next.pem.cert }))
    await expectRoundTrip(before, 'still/here')
  })

  test.each([
    ['mqtt', 'ssl', 'MQTT without TLS on a TLS port'],
    ['mqtt', 'ws', 'MQTT without WebSocket'],
    ['mqtts', 'tcp', 'the client speaks TLS'],
    ['ws', 'tcp', 'the client speaks HTTP or WebSocket'],
    ['wss', 'ssl', 'the client speaks HTTP or WebSocket'],
  ])('a %s client on a %s port is explained in the log', async (spoken, scheme, words) => {
    const { port, ca, logged } = await startSecure([scheme])
    await expect(connectClient(`${spoken}://127.0.0.1:${port}`, { ca })).rejects.toThrow()
    await eventually(() => expect(logged.join('')).toContain(words))
  })

  test.each(['tcp', 'ssl', 'ws', 'wss'])('a %s client is told of a shutdown while it is publishing', async (scheme) => {
    const { url, ca, hub } = await startSecure([scheme])
    const client = await connectClient(url, { ca, protocolVersion: 5 })
    const told = new Promise((resolve) => client.once('disconnect', resolve))
    for (let count = 0; count < 20; count++) client.publish('t', Buffer.alloc(50_000))
    await hub.stop()
    expect(await told).toMatchObject({ reasonCode: 0x8b })
  })
})
