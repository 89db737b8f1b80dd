import { once } from 'node:events'
import { createConnection, createServer } from 'node:net'
import { expect, onTestFinished, vi } from 'vitest'
import { targetOf } from '../../src/client/target.js'
import { parseListener } from '../../src/config/formats/urls.js'
import { Findings } from '../../src/observe/doctor/findings.js'
import { parseFault } from '../../src/proxy/faults/rules.js'
import { MqttProxy } from '../../src/proxy/proxy.js'
import { startHubctl, tempFolder } from '../support/cli.js'
import { eventually } from '../support/hub.js'
import { connectPacket, RawClient } from '../support/raw-client.js'

/** A proxy in this process. `lines` are its events so far. */
export async function startProxy(
  url,
  {
    listen = 'tcp://127.0.0.1:0',
    faults = [],
    tls,
    demand = 'nothing',
    whileWaiting = (wait) => wait,
    ...options
  } = {},
) {
  const lines = []
  const stalls = []
  const proxy = new MqttProxy(
    {
      name: 'proxy',
      to: targetOf(url, { version: 5, certificate: tls }),
      listen: [parseListener(listen)],
      faults: faults.map(parseFault),
      ...options,
    },
    { take: (line) => lines.push(line), demand: () => demand, stalled: (stall) => stalls.push(stall) },
  )
  await proxy.start()
  onTestFinished(() => proxy.stop())
  const bound = proxy.listeners.list()[0].url
  return {
    proxy,
    lines,
    stalls,
    url: bound,
    port: Number(new URL(bound).port),
    /** Waits for a line with these fields. */
    line: (fields) =>
      whileWaiting(
        eventually(() => {
          expect(lines).toContainEqual(expect.objectContaining(fields))
          return lines.find((line) => expect.objectContaining(fields).asymmetricMatch(line))
        }),
      ),
    /** Waits until all has been judged, and returns the lines of that type. */
    async settled(type) {
      await whileWaiting(proxy.check(new Findings()))
      return lines.filter((line) => line.type === type)
    },
  }
}

/**
 * Stops the monotonic clock, so that a slow machine is not taken for a slow broker. The returned function lets it run
 * fast until a promise settles.
 */
export function stopClock() {
  let now = 1_000_000
  const spy = vi.spyOn(performance, 'now').mockImplementation(() => now)
  onTestFinished(() => spy.mockRestore())
  return (wait) => {
    const ticking = setInterval(() => (now += 100), 5)
    return wait.finally(() => clearInterval(ticking))
  }
}

/** A server whose sockets the test handles itself. */
export async function startRawServer(options = {}) {
  const sockets = []
  const server = createServer({ noDelay: true, ...options }, (socket) => {
    socket.on('error', () => {})
    onTestFinished(() => void socket.destroy())
    sockets.push(socket)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  async function accept() {
    while (sockets.length === 0) await once(server, 'connection')
    return sockets.shift()
  }
  return { url: `mqtt://127.0.0.1:${server.address().port}`, accept }
}

export async function openSocket(port, options = {}) {
  const socket = createConnection({ host: '127.0.0.1', port, noDelay: true, ...options })
  onTestFinished(() => void socket.destroy())
  await once(
    socket.on('error', () => {}),
    'connect',
  )
  return socket
}

/** A proxy before a broker that the test plays. `link` connects a client, and gives both ends. */
export async function startPlayed(options) {
  const server = await startRawServer()
  const started = await startProxy(server.url, options)
  async function link(clientId, { version = 5, connack = {}, ...fields } = {}) {
    const client = new RawClient(await openSocket(started.port), version)
    const broker = new RawClient(await server.accept(), version)
    client.send(connectPacket({ version, clientId, ...fields }))
    await broker.next('connect')
    broker.send({ cmd: 'connack', reasonCode: 0, returnCode: 0, sessionPresent: false, ...connack })
    await client.next('connack')
    /** Sends a packet one way, and waits until it has arrived. */
    const pass = (from, to) => (packet) => {
      from.send(packet)
      return to.next(packet.cmd)
    }
    const [up, down] = [pass(client, broker), pass(broker, client)]
    async function subscribe(topic, options = {}) {
      await up({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic, qos: 1, ...options }] })
      await down({ cmd: 'suback', messageId: 1, granted: [1] })
    }
    /** Publishes at QoS 1, and has it acknowledged. */
    async function publish(topic, payload, fields = {}) {
      await up({ cmd: 'publish', topic, payload, qos: 1, messageId: 7, ...fields })
      await down({ cmd: 'puback', messageId: 7, reasonCode: 0 })
    }
    return { client, broker, up, down, subscribe, publish }
  }
  return { ...started, server, link }
}

/** The built command, with a data folder of its own. */
export async function startProxyCommand(url, args = [], env = { XDG_DATA_HOME: tempFolder() }) {
  const run = startHubctl(['proxy', '--to', url, '--listen', 'tcp://127.0.0.1:0', ...args], { env })
  await eventually(() => expect(run.output.stderr).toContain('in another terminal'))
  return { ...run, env, port: Number(/listening +\w+:\/\/[\d.]+:(\d+)/.exec(run.output.stderr)[1]) }
}
