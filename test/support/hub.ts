import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Writable } from 'node:stream'
import { dump } from 'js-yaml'
import mqtt from 'mqtt'
import { expect, onTestFinished, vi } from 'vitest'
import { configFrom } from '../../src/config/load.js'
import { Hub } from '../../src/hub.js'
import { createLog } from '../../src/observe/log/log.js'
import { startHubctl, tempFolder } from './cli.js'

/** Waits until the check stops throwing, and returns its result. */
export const eventually = (check, timeout = 20_000) => vi.waitFor(check, { timeout, interval: 10 })

const withDefaults = (input, folder) => ({
  listen: ['tcp://127.0.0.1:0'],
  ...input,
  storage: { dir: join(folder, 'data'), ...input.storage },
})

/** Real time, plus whatever a test skips. */
function skippableClock() {
  const skipped = { monotonic: 0, wall: 0 }
  return {
    skipped,
    monotonic: () => performance.now() + skipped.monotonic,
    wall: () => Date.now() + skipped.wall,
    defer: setImmediate,
    after: setTimeout,
  }
}

/**
 * A hub in this process, on a free port and a temporary store, stopped when the test ends. `input` has a config file's keys.
 * `skip(ms)` moves its clocks on; `restart()` starts another on the same store; `reload(input)` replaces its config.
 */
export async function startHub(input = {}, { folder = tempFolder(), clock = skippableClock() } = {}) {
  const config = configFrom(withDefaults(input, folder))
  const logged = []
  const sink = new Writable({
    write(line, _encoding, done) {
      logged.push(String(line))
      done()
    },
  })
  const hub = await Hub.start(config, { clock, log: createLog(config.logger, sink) })
  const bugs = []
  hub.broker.events.bug.on((error) => bugs.push(error))
  onTestFinished(async () => {
    await hub.stop()
    expect(bugs).toEqual([])
  })
  const urls = hub.listeners.list().map(({ url }) => url)
  return {
    hub,
    broker: hub.broker,
    folder,
    clock,
    logged,
    urls,
    url: urls[0],
    port: Number(new URL(urls[0]).port),
    async skip(ms) {
      await hub.broker.turn.run(() => {})
      clock.skipped.monotonic += ms
      clock.skipped.wall += ms
      hub.broker.tick()
      await hub.broker.turn.run(() => {})
    },
    reload: (changed) => hub.reload(configFrom(withDefaults(changed, folder))),
    async restart(changed = input, downFor = 0) {
      await hub.stop()
      clock.skipped.wall += downFor
      return startHub(changed, { folder, clock })
    },
  }
}

/** `hubctl serve` as a process of its own, from the built dist/. Pass the same `folder` to start it again on its store. */
export async function startServe(input = {}, { folder = tempFolder(), args = [], env, launcher, patience } = {}) {
  const file = join(folder, 'hubctl.yml')
  const writeConfig = (changed) => writeFileSync(file, dump(withDefaults(changed, folder)))
  writeConfig(input)
  const run = startHubctl(['serve', '--config', file, ...args], { cwd: folder, env, launcher })
  const urls = await eventually(() => {
    expect(run.output.stderr).toContain('in another terminal')
    return [...run.output.stderr.matchAll(/^ +listening +(\S+)$/gm)].map(([, url]) => url)
  }, patience)
  return { ...run, folder, file, writeConfig, urls, url: urls[0], port: Number(new URL(urls[0]).port) }
}

/** An MQTT.js client, closed when the test ends. What it gets collects in `messages`, with payloads as text. */
export async function connectClient(url, options = {}) {
  const client = mqtt.connect(url.replace(/^tcp/, 'mqtt').replace(/^(ssl|tls)/, 'mqtts'), {
    reconnectPeriod: 0,
    ...options,
  })
  const messages = []
  client.on('message', (_topic, payload, packet) => messages.push({ ...packet, payload: payload.toString() }))
  onTestFinished(() => client.endAsync(true))
  const connack = await new Promise((resolve, reject) => {
    client.once('connect', resolve).on('error', reject)
    client.once('close', () => reject(new Error('Closed before CONNACK')))
  })
  return Object.assign(client, { messages, connack })
}
