// Starts real brokers on loopback for the benchmarks. Each is killed, and its folder removed, when its work is done.
import { execFile, spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { promisify } from 'node:util'

const HUBCTL = join(import.meta.dirname, '../../bin/run.js')

export const installed = (program) => spawnSync('sh', ['-c', 'command -v "$0"', program]).status === 0

/** Each kind gives its command line, and the text of the config file that it names. */
export const KINDS = {
  hubctl: ({ port, folder, file }, config) => ({
    argv: [process.execPath, HUBCTL, 'serve', '--config', file],
    text: JSON.stringify({ listen: [`tcp://127.0.0.1:${port}`], storage: { dir: join(folder, 'data') }, ...config }),
  }),
  flashmq: ({ port, file }) => ({
    argv: ['flashmq', '-c', file],
    text: `thread_count 1
allow_anonymous true
log_level none
client_max_write_buffer_size 16777216
max_qos_msg_pending_per_client 65000
max_qos_bytes_pending_per_client 16777216
listen {
protocol mqtt
inet_protocol ip4
inet4_bind_address 127.0.0.1
port ${port}
tcp_nodelay true
}
`,
  }),
  mosquitto: ({ port, file }) => ({
    argv: ['mosquitto', '-c', file],
    text: `listener ${port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 100000\nlog_dest none\n`,
  }),
  // These two stand in front of the broker that is given as their config.
  proxy: ({ port }, { url }) => ({
    argv: [process.execPath, HUBCTL, 'proxy', '--to', url, '--listen', `tcp://127.0.0.1:${port}`],
  }),
  pipe: ({ port }, broker) => ({
    argv: [
      process.execPath,
      '-e',
      `net.createServer({ noDelay: true }, (client) => {
        const upstream = net.connect({ host: '127.0.0.1', port: ${broker.port}, noDelay: true })
        client.on('error', () => upstream.destroy()).pipe(upstream.on('error', () => client.destroy())).pipe(client)
      }).listen(${port}, '127.0.0.1')`,
    ],
  }),
  nats: ({ port, folder }) => ({ argv: ['nats-server', '-js', '-a', '127.0.0.1', '-p', `${port}`, '-sd', folder] }),
}

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address()
  await once(server.close(), 'close')
  return port
}

async function listening(port, child) {
  while (child.exitCode === null) {
    const probe = connect(port, '127.0.0.1')
    const up = await once(probe, 'connect').then(Boolean, () => false)
    probe.destroy()
    if (up) return
    await delay(20)
  }
  throw new Error(`${child.spawnargs.join(' ')} did not start`)
}

/** `core`: the one processor that it may use. */
export async function withBroker(kind, { config, core }, work) {
  const folder = mkdtempSync(join(tmpdir(), 'hubctl-bench-'))
  const place = { port: await freePort(), folder, file: join(folder, 'config') }
  const { argv, text = '' } = KINDS[kind](place, config)
  const env = { ...process.env, HUBCTL_RUNTIME_DIR: join(folder, 'run'), XDG_DATA_HOME: folder }
  const pinned = (words, to) => (to === undefined ? words : ['taskset', '-c', `${to}`, ...words])
  writeFileSync(place.file, text)
  const [program, ...args] = pinned(argv, core)
  const child = spawn(program, args, { stdio: 'ignore', env })
  const exited = once(child, 'exit')
  /** Runs a hubctl command, on another processor if the broker has its own, and returns its JSON. */
  async function ask(...words) {
    const [command, ...rest] = pinned(
      [process.execPath, HUBCTL, ...words, '--json'],
      core === undefined ? core : core + 1,
    )
    return JSON.parse((await promisify(execFile)(command, rest, { env })).stdout)
  }
  try {
    await listening(place.port, child)
    return await work({ ...place, pid: child.pid, url: `mqtt://127.0.0.1:${place.port}`, ask })
  } finally {
    child.kill('SIGKILL')
    await exited
    rmSync(folder, { recursive: true, force: true })
  }
}
