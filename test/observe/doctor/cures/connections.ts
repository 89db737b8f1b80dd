import { copyFileSync } from 'node:fs'
import { connect as connectTls } from 'node:tls'
import { expect } from 'vitest'
import { startScripted } from '../../../bridge/support.js'
import { serverCertificate } from '../../../support/certificates.js'
import { eventually, startHub } from '../../../support/hub.js'
import { connectPacket, numbers, open } from '../../../support/raw-client.js'
import { given, set } from './scene.js'

const handshake = (port, options) =>
  new Promise((done) => {
    const socket = connectTls({ host: '127.0.0.1', port, ...options }, () => socket.end())
    socket
      .on('error', () => {})
      .on('close', done)
      .resume()
  })

function withTls(options = {}, trusts = true) {
  const made = serverCertificate(options)
  const config = { listen: ['ssl://127.0.0.1:0'], certificate: made.certificate }
  return { config, device: { made, ca: trusts ? made.authority.pem.cert : undefined } }
}

/** Sends these bytes first, and then whatever the broker has not cut off. */
async function sendThenLeave(port, ...packets) {
  const client = await open(port)
  client.send(...packets, { cmd: 'disconnect' })
  await client.closed()
}

export const CONNECTION_CURES = [
  {
    code: 'duplicate-client-id',
    async behave(scene, { own }) {
      for (const turn of numbers(4)) await scene.connect({ clientId: own ? `esp-${turn}` : 'esp' })
    },
    says: /an id of its own/,
    cure: set({ own: true }),
  },
  {
    code: 'keepalive-timeout',
    prepare: given({}, { keepalive: 10 }),
    async behave(scene, { keepalive }) {
      const client = await scene.connect({ clientId: 'sleeper', keepalive })
      await scene.skip(20_000)
      await (keepalive === 10 ? client.closed() : client.ping())
    },
    says: /a longer keepalive/,
    cure: set({ keepalive: 60 }),
  },
  {
    code: 'mass-disconnect',
    prepare: given({}, { networkFails: true }),
    async behave(scene, { networkFails }) {
      const clients = await Promise.all(numbers(12).map(() => scene.connect()))
      await Promise.all(clients.map((client) => (networkFails ? client.hangUp() : client.disconnect())))
    },
    says: /Check what they share/,
    cure: set({ networkFails: false }),
  },
  {
    code: 'wrong-transport',
    prepare: given({}, { tls: true }),
    behave: (scene, { tls }) => (tls ? handshake(scene.port) : scene.connect()),
    says: /Match the client to a listener/,
    async cure(scene, device) {
      await scene.paste('listeners list')
      device.tls = false
    },
  },
  {
    code: 'proxy-header',
    prepare: given({}, { header: 'PROXY TCP4 10.0.0.1 10.0.0.2 1000 1883\r\n' }),
    behave: (scene, { header }) => sendThenLeave(scene.port, Buffer.from(header), connectPacket()),
    says: /List the proxy in the listener's proxies, restart/,
    cure: (scene) =>
      scene.restartWith({
        listen: [{ url: 'tcp://127.0.0.1:0', proxies: ['127.0.0.1/32'] }],
        anonymous: { permissions: [] },
      }),
  },
  {
    code: 'certificate',
    name: 'an unknown CA',
    prepare: () => withTls({}, false),
    behave: (scene, { ca }) => handshake(scene.port, { ca }),
    says: /Check the CA/,
    cure: (_scene, device) => Object.assign(device, { ca: device.made.authority.pem.cert }),
  },
  {
    code: 'certificate',
    name: 'about to expire',
    prepare: () => withTls({ days: 3 }),
    behave: (scene, { ca }) => handshake(scene.port, { ca }),
    says: /Renew it, then run `hubctl reload`/,
    async cure(scene, { made }) {
      const renewed = made.authority.server({ days: 90 })
      for (const part of ['cert', 'key']) copyFileSync(renewed[part], made.certificate[part])
      await scene.change({})
    },
  },
  {
    code: 'malformed-packet',
    prepare: given({}, { topic: 'a/#' }),
    behave: (scene, { topic }) => sendThenLeave(scene.port, connectPacket(), { cmd: 'publish', topic, payload: 'x' }),
    says: /Fix or update the client/,
    cure: set({ topic: 'a/b' }),
  },
  {
    code: 'oversize-packet',
    name: 'on its way in',
    prepare: given({ message: { length: { max: 2000 } } }),
    behave: (scene) =>
      sendThenLeave(scene.port, connectPacket(), { cmd: 'publish', topic: 't', payload: 'x'.repeat(3000) }),
    says: /Raise message.length.max/,
    cure: (scene) => scene.change({ message: { length: { max: 4000 } } }),
  },
  {
    code: 'oversize-packet',
    name: "over the client's buffer",
    prepare: given({}, { buffer: 256 }),
    async behave(scene, { buffer }) {
      await (await scene.connect()).publish('devices', 'x'.repeat(5000), { retain: true })
      for (const _ of numbers(3)) {
        const small = await scene.connect({ clientId: 'esp', version: 4 })
        await small.subscribe('devices', 0)
        await small.receive()
        await (buffer < 5000 ? small.hangUp() : small.disconnect())
      }
    },
    says: /a larger buffer/,
    cure: set({ buffer: 8192 }),
  },
  {
    code: 'limit-reached',
    prepare: given({ limits: { connections: 1 } }),
    async behave(scene) {
      for (const clientId of ['one', 'two']) await scene.connect({ clientId })
    },
    says: /Raise the limit that the cause names/,
    cure: (scene) => scene.change({ limits: { connections: 10 } }),
  },
  {
    code: 'bridge-stopped',
    async prepare() {
      const far = await startScripted()
      return { config: { bridges: [{ name: 'up', url: far.url, out: [{ topic: 't' }] }] } }
    },
    async behave(scene, _device, round) {
      if (round === 1) await scene.hub.bridges.switch('up', false)
      await (await scene.connect({ clientId: 'dev' })).publish('t', 'x', { qos: 1 })
    },
    says: /hubctl bridges start up/,
    cure: (scene) => scene.paste('bridges start'),
  },
  {
    code: 'bridge-down',
    async prepare() {
      const far = await startHub({
        name: 'far',
        principals: [{ username: 'edge', password: 'secret', permissions: [] }],
      })
      const bridge = { name: 'up', url: far.url, username: 'edge', password: 'wrong', out: [{ topic: 't' }] }
      return { config: { bridges: [bridge] }, device: { bridge } }
    },
    behave() {},
    says: /url, certificate and credentials/,
    async cure(scene, { bridge }) {
      await scene.change({ bridges: [{ ...bridge, password: 'secret' }] })
      await eventually(() => expect(scene.hub.bridges.list()).toMatchObject([{ state: 'connected' }]))
    },
  },
]
