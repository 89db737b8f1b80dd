import { createConnection } from 'node:net'
import { expect, onTestFinished, test } from 'vitest'
import { codesOf, park } from '../broker/support.js'
import { hubctl } from '../support/cli.js'
import { eventually, startServe } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { attempt, connect, numbers, persistent, texts } from '../support/raw-client.js'

async function crowd(port, count) {
  const sockets = numbers(count).map(() =>
    createConnection(port, '127.0.0.1')
      .on('error', () => {})
      .resume(),
  )
  const leave = () => {
    for (const socket of sockets) socket.destroy()
  }
  onTestFinished(leave)
  await eventually(() => expect(sockets.at(-1).destroyed).toBe(true))
  return leave
}

test.skipIf(lacks('prlimit')).each(['MQTT', 'HTTP'])(
  'idle %s clients cannot take the last file descriptors',
  async (kind) => {
    const api = { listen: 'http://127.0.0.1:0', tokens: ['a-token-that-is-long-enough'] }
    const config = { name: `crowded-${kind}-${process.pid}`.toLowerCase(), ...(kind === 'HTTP' && { api }) }
    const { port, output } = await startServe(config, { launcher: ['prlimit', '--nofile=256'] })
    const logged = () => output.stdout + output.stderr
    await park(port, 'reader', 't/#')
    const [publisher, reader] = [await connect(port), await connect(port, persistent('online'))]
    await reader.subscribe('t/#')
    const leave = await crowd(kind === 'MQTT' ? port : Number(/http:\/\/127.0.0.1:(\d+)/.exec(logged())[1]), 300)
    // A file that the broker has closed meanwhile leaves room for one client.
    await eventually(() => expect(attempt(port)).rejects.toThrow('was closed'))

    for (const text of numbers(200))
      expect(codesOf([await publisher.publish(`t/${text}`, text, { retain: true })])).toEqual([0])
    expect(texts(await reader.receive(200))).toEqual(numbers(200))
    for (const command of [['status'], ['reload'], ['sessions', 'delete', 'reader'], ['doctor']]) {
      const { stdout, stderr } = await hubctl([...command, '--node', config.name])
      expect(stdout, `${command}: ${stderr}`).not.toBe('')
    }
    expect(logged()).toMatch(/out of file descriptors.*ulimit -n/)
    expect(logged()).toContain('config reloaded')
    expect(logged()).not.toMatch(/EMFILE|store is failing/)

    leave()
    await eventually(() => connect(port))
  },
)
