import { X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { RENEWAL_CHECK_MS } from '../../../src/transport/tls/tls-layer.js'
import { createAuthority } from '../../support/certificates.js'
import { startProgram } from '../../support/cli.js'
import { lacks } from '../../support/programs.js'
import { dial, echo, expectEcho, MQTT_CONNECT, startListeners, until } from '../harness.js'

const saying = (code, words) => ({ code, why: expect.stringContaining(words) })
const shown = async (hub) => (await hub.dial()).socket.getPeerCertificate().fingerprint256

function fake(...toFake) {
  vi.useFakeTimers({ toFake })
  onTestFinished(() => void vi.useRealTimers())
}

describe.skipIf(lacks('openssl'))('TLS', () => {
  describe.each(['tls', 'wss'])('client certificates on %s', (transport) => {
    async function present(make) {
      const hub = await startListeners(transport, { onBytes: echo })
      const client = await hub.dial(make(hub))
      await expectEcho(client)
      return { faults: hub.faults, certificate: hub.served[0].wire.peer.certificate }
    }

    test('are optional', async () => {
      expect(await present(() => ({}))).toEqual({ faults: [], certificate: undefined })
    })

    test('name the leaf, never an issuer in its chain', async () => {
      let leaf: { serialNumber: string; fingerprint256: string; pem: { cert: string; key: string } }
      const { certificate } = await present(({ authority }) => {
        const intermediate = createAuthority('gateway', authority)
        leaf = intermediate.client('sensor')
        return { key: leaf.pem.key, cert: leaf.pem.cert + intermediate.pem.cert }
      })
      const { serialNumber, fingerprint256 } = leaf
      expect(certificate).toEqual({ commonName: 'sensor', serialNumber, fingerprint256 })
    })

    test('with two common names have no name', async () => {
      const { certificate } = await present(({ authority }) => authority.client('sensor/CN=admin').pem)
      expect(certificate).toMatchObject({ commonName: undefined })
    })

    test.each([
      [
        'of another CA',
        () => createAuthority('Other').client('sensor').pem,
        '"sensor" is not signed by certificate.ca',
      ],
      ['of a CA with the same name', () => createAuthority().client('sensor').pem, 'is not signed by certificate.ca'],
      ['that have expired', ({ authority }) => authority.client('sensor', { days: -1 }).pem, 'has expired'],
      ['meant for a server', ({ authority }) => authority.server().pem, 'is not meant for clients'],
    ])('%s are ignored', async (_, make, why) => {
      expect(await present(make)).toMatchObject({ certificate: undefined, faults: [saying('certificate', why)] })
    })
  })

  test('without certificate.ca no client certificate counts', async () => {
    const hub = await startListeners('tls')
    hub.listeners.reload({ ...hub.config, certificate: { ...hub.certificate, ca: undefined } })
    await hub.dial(hub.authority.client('sensor').pem)
    expect((await hub.wire()).wire.peer.certificate).toBeUndefined()
  })

  test('a resumed session outlives neither its certificate nor its CA', async () => {
    const hub = await startListeners('tls')
    const { pem } = hub.authority.client('sensor', { days: 1 })
    const [session] = await once((await hub.dial(pem)).socket, 'session')
    const resume = async () => {
      const index = hub.served.length
      const { socket } = await hub.dial({ session })
      return [socket.isSessionReused(), (await hub.wire(index)).wire.peer.certificate?.commonName]
    }
    expect(await resume()).toEqual([true, 'sensor'])
    fake('Date')
    vi.setSystemTime(Date.now() + 2 * 24 * 3600 * 1000)
    expect(await resume()).toEqual([true, undefined])
    vi.useRealTimers()
    hub.listeners.reload({ ...hub.config, certificate: { ...hub.certificate, ca: createAuthority('New').cert } })
    expect(await resume()).toEqual([false, undefined])
  })

  describe('failures in plain words', () => {
    test.each([
      ['tls', 'tcp', MQTT_CONNECT, 'MQTT without TLS on a TLS port'],
      ['wss', 'tcp', 'GET /mqtt HTTP/1.1\r\n', 'WebSocket without TLS on a TLS port'],
      ['tls', 'tcp', 'SSH-2.0', 'something other than TLS'],
      ['wss', 'tls', MQTT_CONNECT, 'connect with wss://'],
    ])('%s port, %s client %#', async (transport, over, bytes, why) => {
      const hub = await startListeners(transport)
      const client = await dial(over, hub.port, { ca: hub.authority.pem.cert })
      client.stream.write(bytes)
      await client.ended
      expect(hub.faults).toMatchObject([{ ...saying('wrong-transport', why), address: '127.0.0.1', listener: hub.url }])
    })

    test('a client with an old TLS version', async () => {
      const hub = await startListeners('tls')
      const old = { minVersion: 'TLSv1', maxVersion: 'TLSv1.1', ciphers: 'DEFAULT@SECLEVEL=0' }
      await expect(hub.dial(old)).rejects.toThrow()
      expect(await hub.fault()).toMatchObject(saying('handshake', 'older than 1.2'))
    })

    test('a Node client that distrusts us', async () => {
      const hub = await startListeners('tls')
      await expect(hub.dial({ ca: createAuthority('Other').pem.cert })).rejects.toThrow()
      expect(await hub.fault()).toMatchObject(saying('certificate', 'does not trust our certificate'))
    })

    test('a Node client that expects another name', async () => {
      const hub = await startListeners('tls')
      await expect(hub.dial({ servername: 'elsewhere.example' })).rejects.toThrow()
      expect(await hub.fault()).toMatchObject(saying('certificate', 'does not trust our certificate'))
    })

    test.skipIf(lacks('mosquitto_pub')).each([
      ['distrusts our CA', {}, () => createAuthority('Other'), 'does not trust the CA'],
      ['finds our certificate expired', { days: -1 }, (hub) => hub.authority, 'says that our certificate has expired'],
      ['expects another name', { names: 'DNS:elsewhere.example' }, (hub) => hub.authority, 'host name'],
    ])('mosquitto_pub %s', async (_, serverOptions, trusted, why) => {
      const hub = await startListeners('tls', { serverOptions })
      const address = ['-h', '127.0.0.1', '-p', `${hub.port}`]
      startProgram('mosquitto_pub', [...address, '--cafile', trusted(hub).cert, '-t', 't', '-n'])
      await until(() => expect(hub.faults.at(-1)).toMatchObject(saying('certificate', why)))
    })
  })

  describe('our certificate', () => {
    test('has an expiry to show, and draws a warning once past it', async () => {
      const { listeners, faults, server } = await startListeners('tls', { serverOptions: { days: -3 } })
      const expires = Date.parse(new X509Certificate(server.pem.cert).validTo)
      expect(listeners.certificate()).toEqual({ file: server.cert, subject: 'CN=hub', expires })
      expect(faults).toMatchObject([{ ...saying('certificate', 'expired on'), address: '' }])
    })

    test('is renewed from its files, only as a whole pair, and drops nobody', async () => {
      fake('setInterval')
      const hub = await startListeners('tls', { onBytes: echo })
      const { server, authority, faults } = hub
      const client = await hub.dial()
      const renewed = authority.server({ days: 700 })
      const check = () => vi.advanceTimersByTime(RENEWAL_CHECK_MS)

      writeFileSync(server.cert, renewed.pem.cert.slice(0, 200))
      check()
      writeFileSync(server.cert, renewed.pem.cert)
      check()
      expect([await shown(hub), faults]).toEqual([server.fingerprint256, []])
      for (let count = 0; count < 5; count++) check()
      expect(faults).toMatchObject([saying('certificate', 'the previous certificate stays in use')])

      writeFileSync(server.key, renewed.pem.key)
      check()
      expect(await shown(hub)).toBe(renewed.fingerprint256)
      expect(hub.listeners.certificate().expires).toBeGreaterThan(Date.now() + 600 * 24 * 3600 * 1000)
      await expectEcho(client)
    })

    test.each([
      ['cert', (file) => rmSync(file), 'no such file'],
      ['cert', (file) => writeFileSync(file, 'notes'), 'holds no PEM certificate'],
      ['ca', (file) => writeFileSync(file, ''), 'holds no PEM certificate'],
      ['ca', (file, { pem }) => writeFileSync(file, pem.cert + pem.cert.slice(0, 99)), 'cut short'],
      ['key', (file) => writeFileSync(file, '-----BEGIN ENCRYPTED PRIVATE KEY-----\n'), 'is encrypted'],
      ['key', (file) => writeFileSync(file, ''), 'no whole PEM private key'],
      ['key', (file, ca) => writeFileSync(file, ca.server({ rsa: true }).pem.key), 'is not the key of'],
    ])('stays when a reload finds a bad %s (%#)', async (name, spoil, message) => {
      const hub = await startListeners('tls')
      spoil(hub.certificate[name], hub.authority)
      expect(() => hub.listeners.reload(hub.config)).toThrow(message)
      expect(await shown(hub)).toBe(hub.server.fingerprint256)
    })

    test.each([
      ['a BOM and CRLF', (text) => `\ufeff${text.replaceAll('\n', '\r\n')}`],
      ['indents and blank lines', (text) => `\n${text.replaceAll('\n', ' \n\n  ')}`],
      ['a preamble and no last line end', (text) => `Bag Attributes\n${text.trim()}`],
    ])('loads from files with %s', async (_, resave) => {
      const hub = await startListeners('tls')
      const { pem } = hub.authority.client('sensor')
      for (const file of Object.values(hub.certificate)) writeFileSync(file, resave(readFileSync(file, 'utf8')))
      hub.listeners.reload(hub.config)
      await hub.dial(pem)
      expect((await hub.wire()).wire.peer.certificate.commonName).toBe('sensor')
    })
  })
})
