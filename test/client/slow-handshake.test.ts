import dns from 'node:dns'
import { once } from 'node:events'
import { connect } from 'node:net'
import { setTimeout } from 'node:timers/promises'
import { expect, onTestFinished, test, vi } from 'vitest'
import { dial } from '../../src/client/dial.js'
import { startProgram } from '../support/cli.js'
import { eventually } from '../support/hub.js'

const SERVER = `
  const server = net.createServer((socket) => socket.on('error', () => {}).once('data', () => console.log('reached')))
  server.listen({ host: '127.0.0.1', port: 0, backlog: 1 }, () => {
    fs.writeSync(1, server.address().port + '\\n')
    process.kill(process.pid, 'SIGSTOP')
  })`

// Linux drops a SYN while the queue of a listener is full, and sends it again after a second.
test.skipIf(process.platform !== 'linux').each(['tcp', 'tls', 'ws'])(
  'a %s handshake of a second with the first of two addresses succeeds',
  async (transport) => {
    const { child, output } = startProgram(process.execPath, ['-e', SERVER])
    const port = await eventually(() => Number(/\d+/.exec(output.stdout)[0]))
    const queued = [0, 1].map(() => connect(port, '127.0.0.1').on('error', () => {}))
    await Promise.all(queued.map((socket) => once(socket, 'connect')))
    const addresses = [
      { address: '127.0.0.1', family: 4 },
      { address: '::1', family: 6 },
    ]
    const lookup = vi
      .spyOn(dns, 'lookup')
      .mockImplementation((_host, _options, done) => setImmediate(done, null, addresses))
    const stream = await dial({ transport, host: 'localhost', port, url: `ws://localhost:${port}`, version: 5 })
    onTestFinished(() => {
      lookup.mockRestore()
      for (const socket of [stream, ...queued]) socket.destroy()
    })
    stream.on('error', () => {}).write('hello')
    // The delay is the subject: longer than Node's own limit for an address.
    await setTimeout(500)
    child.kill('SIGCONT')
    await eventually(() => expect(output.stdout).toContain('reached'), 8000)
  },
)
