import { once } from 'node:events'
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { createConnection } from 'node:net'
import { join } from 'node:path'
import { connect as connectTls } from 'node:tls'
import mqtt from 'mqtt'
import { describe, expect, it, onTestFinished } from 'vitest'
import { apiOf } from '../../support/api.js'
import { serverCertificate } from '../../support/certificates.js'
import { startProgram, tempFolder } from '../../support/cli.js'
import { connectClient, eventually, startHub } from '../../support/hub.js'
import { freePorts } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { addressOf } from './support.js'

/** Another address of the loopback interface, so that the client's differs from the proxy's. */
const CLIENT = '127.0.0.9'
const STREAM_MODULE = '/usr/lib/nginx/modules/ngx_stream_module.so'

async function startBroker() {
  const { certificate } = serverCertificate()
  const listen = ['tcp', 'ssl', 'ws'].map((scheme) => ({ url: `${scheme}://127.0.0.1:0`, proxies: ['127.0.0.1'] }))
  const permissions = ['pub', 'sub'].map((action) => ({ action, permit: ['#'] }))
  const started = await startHub({ listen, certificate, anonymous: { from: [CLIENT], permissions } })
  const [tcp, tls, ws] = started.urls.map((url) => `127.0.0.1:${new URL(url).port}`)
  return { ...started, tcp, tls, ws, ca: readFileSync(certificate.ca) }
}

async function startProxy(program, args, config, ports) {
  const file = join(tempFolder(), 'proxy.conf')
  writeFileSync(file, config(file))
  const { output } = startProgram(program, [...args, file])
  for (const port of ports) {
    await eventually(async () => {
      const probe = createConnection({ host: '127.0.0.1', port })
      await once(probe, 'connect').catch(() => expect.fail(`${program} is not listening: ${output.stderr}`))
      probe.destroy()
    })
  }
}

/** Passes a large message through the proxy and back, and returns the address that the broker has for the client. */
async function addressThrough(started, port, scheme) {
  const clientId = `${scheme}-${port}`
  const socket = () => createConnection({ host: '127.0.0.1', port, localAddress: CLIENT })
  const stream = () =>
    scheme === 'tls' ? connectTls({ socket: socket(), ca: started.ca, servername: 'localhost' }) : socket()
  const wsOptions = { localAddress: CLIENT, headers: { 'X-Forwarded-For': '10.9.9.9' } }
  const client =
    scheme === 'ws'
      ? await connectClient(`ws://127.0.0.1:${port}`, { clientId, wsOptions })
      : new mqtt.MqttClient(stream, { clientId, reconnectPeriod: 0 })
  onTestFinished(() => client.endAsync(true))
  await client.subscribeAsync(clientId)
  const echoed = once(client, 'message')
  await client.publishAsync(clientId, Buffer.alloc(300_000), { qos: 1 })
  expect((await echoed)[1]).toHaveLength(300_000)
  return addressOf(started, clientId)
}

describe.skipIf(process.platform !== 'linux' || lacks('openssl'))('behind', () => {
  it.skipIf(lacks('haproxy'))('HAProxy, clients have their own address, and health checks are no fault', async () => {
    const started = await startBroker()
    const { tcp, tls, ws } = started
    const routes = [
      ['tcp', `server s ${tcp} send-proxy check inter 50`],
      ['tcp', `server s ${tcp} send-proxy-v2 proxy-v2-options crc32c check inter 50`],
      ['tls', `server s ${tls} send-proxy-v2 check inter 50`],
      ['ws', `mode http\n option forwardfor\n server s ${ws}`],
    ]
    const ports = await freePorts(routes.length)
    const sections = routes.map(([, lines], at) => `listen l${at}\n bind 127.0.0.1:${ports[at]}\n ${lines}\n`)
    const defaults = 'global\n maxconn 50\ndefaults\n timeout connect 20s\n timeout client 60s\n timeout server 60s\n'
    await startProxy('haproxy', ['-db', '-f'], () => defaults + sections.join(''), ports)
    for (const [at, [scheme]] of routes.entries()) expect(await addressThrough(started, ports[at], scheme)).toBe(CLIENT)
    expect(await apiOf(started).call('doctor', {})).toEqual([])
  })

  it.skipIf(lacks('nginx'))('nginx, clients have their own address, whatever they claim', async () => {
    const started = await startBroker()
    const ports = await freePorts(3)
    const config = (file) => `
      ${existsSync(STREAM_MODULE) ? `load_module ${STREAM_MODULE};` : ''}
      daemon off; master_process off; pid ${file}.pid; events {}
      stream {
        server { listen 127.0.0.1:${ports[0]}; proxy_pass ${started.tcp}; proxy_protocol on; }
        server { listen 127.0.0.1:${ports[1]}; proxy_pass ${started.tls}; proxy_protocol on; }
      }
      http {
        access_log off;
        ${['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${file}.tmp;`).join(' ')}
        server {
          listen 127.0.0.1:${ports[2]};
          location / {
            proxy_pass http://${started.ws};
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection upgrade;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
          }
        }
      }`
    await startProxy('nginx', ['-e', 'stderr', '-c'], config, ports)
    for (const [at, scheme] of ['tcp', 'tls', 'ws'].entries())
      expect(await addressThrough(started, ports[at], scheme)).toBe(CLIENT)
  })
})
