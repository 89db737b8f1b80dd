import { once } from 'node:events'
import { rmSync } from 'node:fs'
import { createServer } from 'node:net'
import { delimiter, join } from 'node:path'
import { expect } from 'vitest'
import { startProgram, tempFolder } from './cli.js'
import { eventually } from './hub.js'

/** The nats-server programs to test with, listed as in PATH. A test that depends on the version runs with each. */
export const NATS_SERVERS = (process.env.NATS_SERVERS ?? 'nats-server').split(delimiter)

/** Ports that are free now, for a server that must come back on the same one. */
export async function freePorts(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'))
  await Promise.all(servers.map((server) => once(server, 'listening')))
  const ports = servers.map((server) => server.address().port)
  await Promise.all(servers.map((server) => once(server.close(), 'close')))
  return ports
}

/** Real nats-server processes with JetStream: one, or a cluster of several. Each can be killed and started again. */
export async function startNats(count = 1, extraArgs = [], program = NATS_SERVERS[0], host = '127.0.0.1') {
  const folder = tempFolder()
  const ports = await freePorts(2 * count)
  const routes = ports.slice(count).map((port) => `nats://${host}:${port}`)
  const servers = ports.slice(0, count).map((port, index) => {
    const store = join(folder, `n${index}`)
    const args = ['-js', '-a', host, '-p', `${port}`, '-n', `n${index}`, '-sd', store]
    const clusterArgs =
      count > 1 ? ['--cluster_name', 'test', '--cluster', routes[index], '--routes', routes.join(',')] : []
    const server = {
      url: `nats://${host}:${port}`,
      store,
      /** `alone`: as a single server, although it is one of several. */
      async start({ alone = false } = {}) {
        server.run = startProgram(program, [...args, ...(alone ? [] : clusterArgs), ...extraArgs])
        await eventually(() => expect(server.run.output.stderr).toContain('Server is ready'))
      },
      signal: (signal) => server.run.child.kill(signal),
      async kill() {
        server.signal('SIGKILL')
        await server.run.done
      },
      /** Call it while the server is down. */
      wipe: () => rmSync(store, { recursive: true, force: true }),
    }
    return server
  })
  await Promise.all(servers.map((server) => server.start()))
  return { servers, urls: servers.map(({ url }) => url) }
}

/** The config keys of a node. */
export const nodeConfig = (nats, name, input = {}) => ({
  name,
  ...input,
  cluster: { name: 'test', nats: nats.urls, ...input.cluster },
})
