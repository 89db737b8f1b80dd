import { once } from 'node:events'
import { rmSync } from 'node:fs'
import { createServer } from 'node:net'
import { delimiter, join } from 'node:path'
import { expect, vi } from 'vitest'
import { startProgram, tempFolder } from './cli.js'
import { eventually } from './hub.js'

/** The nats-server programs to test with, listed as in PATH. A test that depends on the version runs with each. */
export const NATS_SERVERS = (process.env.NATS_SERVERS ?? 'nats-server').split(delimiter)

const GROUP_TIMEOUT_MS = 15_000
const GROUP_ATTEMPTS = 4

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
  const ports = await freePorts(3 * count)
  const routes = ports.slice(count, 2 * count).map((port) => `nats://${host}:${port}`)
  const servers = ports.slice(0, count).map((port, index) => {
    const store = join(folder, `n${index}`)
    const args = ['-js', '-a', host, '-p', `${port}`, '-n', `n${index}`, '-sd', store]
    const monitorPort = ports[2 * count + index]
    const routeArgs = ['--cluster_name', 'test', '--cluster', routes[index], '--routes', routes.join(',')]
    const clusterArgs = count > 1 ? [...routeArgs, '-m', `${monitorPort}`] : []
    const server = {
      url: `nats://${host}:${port}`,
      monitorUrl: `http://${host}:${monitorPort}`,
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
  await startAsNewGroup(servers)
  return { servers, urls: servers.map(({ url }) => url) }
}

/**
 * Starts all servers of a NATS cluster that has no JetStream group yet. Version 2.10 sometimes leaves one of them out
 * of the group for good ("no suitable peers for placement"), so they are then wiped and started again.
 */
export async function startAsNewGroup(servers) {
  for (let attempt = 1; ; attempt++) {
    for (const server of servers) await server.start()
    if (servers.length === 1) return
    try {
      return await vi.waitFor(() => expectWholeGroup(servers), { timeout: GROUP_TIMEOUT_MS, interval: 200 })
    } catch (error) {
      if (attempt === GROUP_ATTEMPTS) throw error
    }
    for (const server of servers) await server.kill()
    for (const server of servers) server.wipe()
  }
}

/** Restarts all servers without their data. */
export async function wipe({ servers }) {
  for (const server of servers) await server.kill()
  for (const server of servers) server.wipe()
  await startAsNewGroup(servers)
}

/** Only the group's leader knows which servers are in it. */
async function expectWholeGroup(servers) {
  const reports = await Promise.all(servers.map(async ({ monitorUrl }) => (await fetch(`${monitorUrl}/jsz`)).json()))
  const groups = reports.map((report) => report.meta_cluster)
  const followers = groups.find((group, index) => group?.leader === `n${index}`)?.replicas ?? []
  expect(followers.filter(({ current }) => current)).toHaveLength(servers.length - 1)
}

/** The config keys of a node. */
export const nodeConfig = (nats, name, input = {}) => ({
  name,
  ...input,
  cluster: { name: 'test', nats: nats.urls, ...input.cluster },
})
