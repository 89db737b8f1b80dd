import { describe, expect, it } from 'vitest'
import { apiOf } from '../../support/api.js'
import { serverCertificate } from '../../support/certificates.js'
import { connectClient, eventually, startHub } from '../../support/hub.js'
import { lacks } from '../../support/programs.js'
import { attempt, connectPacket, open } from '../../support/raw-client.js'
import { addressOf, attemptBehind, v1, v2 } from './support.js'

const LOCAL = ['127.0.0.1']
const ELSEWHERE = ['192.0.2.1']
const anonymous = { permissions: [{ action: 'pub', permit: ['#'] }] }
const start = (scheme, proxies, input = { anonymous }) =>
  startHub({ listen: [{ url: `${scheme}://127.0.0.1:0`, proxies }], ...input })
const overWebSocket = ({ url }, headers, clientId = 'c') => connectClient(url, { clientId, wsOptions: { headers } })
const findingsOf = (started) => apiOf(started).call('doctor', {})

describe('the PROXY protocol', () => {
  it('gives `from`, bans and the log the real address', async () => {
    const started = await start('tcp', LOCAL, { anonymous: { ...anonymous, from: ['10.0.0.0/8'] } })
    const { port, logged } = started
    const inside = await attemptBehind(port, v2([10, 1, 2, 3]), { clientId: 'in' })
    expect(inside.connack.reasonCode).toBe(0)
    expect((await inside.publish('t', 'x')).reasonCode).toBeLessThan(0x80)
    expect((await attemptBehind(port, v1('203.0.113.7'))).connack.reasonCode).toBe(0x87)
    await eventually(() => expect(logged.join('')).toContain('address=203.0.113.7 port=5000'))
    await apiOf(started).call('bans.add', { address: '10.1.0.0/16' })
    await inside.closed()
    expect((await attemptBehind(port, v1('10.2.0.1'))).connack.reasonCode).toBe(0)
  })

  it('is read when it arrives a byte at a time', async () => {
    const started = await start('tcp', LOCAL)
    const client = await open(started.port)
    for (const byte of v2([10, 1, 2, 3]))
      await new Promise((resolve) => client.socket.write(Buffer.of(byte), () => setImmediate(resolve)))
    client.send(connectPacket({ clientId: 'c' }))
    await client.next('connack')
    expect(addressOf(started, 'c')).toBe('10.1.2.3')
  })

  it('keeps a forwarded client out of a broker that is open on loopback', async () => {
    const { port } = await start('tcp', LOCAL, {})
    expect((await attemptBehind(port, v1('10.1.2.3'))).connack.reasonCode).toBe(0x87)
    expect((await attemptBehind(port, Buffer.from('PROXY UNKNOWN\r\n'))).connack.reasonCode).toBe(0x87)
    expect((await attemptBehind(port, v1('127.0.0.1'))).connack.reasonCode).toBe(0)
  })

  it("leaves a proxy's health check out of the log", async () => {
    const { port, logged } = await start('tcp', LOCAL)
    const check = await open(port)
    check.send(v2([0, 0, 0, 0], { command: 0x20 }))
    await check.hangUp()
    await attemptBehind(port, v1('10.1.2.3'))
    await eventually(() => expect(logged.join('')).toContain('10.1.2.3'))
    expect(logged.join('')).not.toContain('WARN')
  })

  it('is not needed from an address that is no proxy', async () => {
    expect((await attempt((await start('tcp', ELSEWHERE)).port)).connack.reasonCode).toBe(0)
  })

  const schemes = lacks('openssl') ? ['tcp', 'ws'] : ['tcp', 'ws', 'ssl']
  const cases = schemes.flatMap((scheme) => [
    [scheme, undefined, v1('10.1.2.3')],
    [scheme, ELSEWHERE, v2([10, 1, 2, 3])],
  ])
  it.each(cases)('is not believed on %s with the proxies %j, and doctor names it', async (scheme, proxies, header) => {
    const certificate = scheme === 'ssl' ? serverCertificate().certificate : undefined
    const started = await start(scheme, proxies, { anonymous, certificate })
    const client = await open(started.port)
    client.send(header, connectPacket())
    expect(await client.closed()).toEqual([])
    await eventually(async () =>
      expect(await findingsOf(started)).toMatchObject([
        { code: 'proxy-header', summary: expect.stringMatching(/^A proxy at 127.0.0.1.*sent a PROXY header/) },
      ]),
    )
  })

  it('is required of a listed proxy, whose clients would otherwise pass for it', async () => {
    const started = await start('tcp', LOCAL)
    const client = await open(started.port)
    client.send(connectPacket())
    expect(await client.closed()).toEqual([])
    await eventually(() => expect(started.logged.join('')).toContain('sent no PROXY header'))
  })
})

describe('X-Forwarded-For', () => {
  it.each([
    ['10.1.2.3', '10.1.2.3'],
    ['[fd00::9]:443', 'fd00::9'],
    ['10.9.9.9, 203.0.113.7', '203.0.113.7'],
    ['127.0.0.1, 203.0.113.7', '203.0.113.7'],
    ['10.9.9.9, 203.0.113.7, 192.0.2.1', '203.0.113.7'],
    ['10.9.9.9, nonsense', '127.0.0.1'],
  ])('of %s gives the last address that a listed proxy saw', async (forwardedFor, address) => {
    const started = await start('ws', [...LOCAL, ...ELSEWHERE])
    await overWebSocket(started, { 'X-Forwarded-For': forwardedFor })
    expect(addressOf(started, 'c')).toBe(address)
  })

  it('is not believed from an address that is not listed', async () => {
    const started = await start('ws', ELSEWHERE, { anonymous: { from: ['10.0.0.0/8'] } })
    await expect(overWebSocket(started, { 'X-Forwarded-For': '10.1.2.3' })).rejects.toThrow('Not authorized')
  })

  const HEADERS = ['X-Forwarded-For', 'X-Real-IP', 'Forwarded']
  it.each([{}, { anonymous: { from: LOCAL } }])(
    'from a local proxy that is not listed is not loopback for %j',
    async (input) => {
      const started = await start('ws', undefined, input)
      for (const header of HEADERS)
        await expect(overWebSocket(started, { [header]: '127.0.0.1' })).rejects.toThrow('Not authorized')
      await overWebSocket(started, {})
    },
  )

  it('that a listed proxy leaves out does not make its clients loopback', async () => {
    await expect(overWebSocket(await start('ws', LOCAL, {}), {})).rejects.toThrow('Not authorized')
  })
})
