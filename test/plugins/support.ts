import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { createHub } from '../../src/index.js'
import { tempFolder } from '../support/cli.js'
import { startHub } from '../support/hub.js'

export const V5 = { protocolVersion: 5 }

let count = 0

/** A config entry for a real module, which hands its arguments to `setUp`. */
export function pluginOf(name, setUp, options = {}) {
  const key = `hubctl.test.plugin.${count++}`
  const module = join(tempFolder(), `${name}.mjs`)
  globalThis[Symbol.for(key)] = setUp
  writeFileSync(module, `export default (...args) => globalThis[Symbol.for('${key}')](...args)`)
  return { module, options }
}

/** A hub with one plugin, named `probe`, whose own `hub` comes back as `plugin`. */
export async function startWithPlugin(setUp = () => {}, input = {}) {
  let plugin: unknown
  const entry = pluginOf('probe', (hub) => {
    plugin = hub
    return setUp(hub)
  })
  const config = { ...input, plugins: [entry] }
  return { ...(await startHub(config)), plugin, config }
}

export async function startEmbedded(config) {
  const hub = createHub(config)
  onTestFinished(() => hub.stop())
  return hub.start()
}

export const user = (username, pub = [], sub = [], more = {}) => ({
  username,
  password: 'secret',
  permissions: [
    { action: 'pub', permit: pub },
    { action: 'sub', permit: sub },
  ],
  ...more,
})

export const login = (username, more = {}) => ({ ...V5, username, password: 'secret', ...more })
export const topicsOf = ({ messages }) => messages.map(({ topic }) => topic)

/** The codes of SUBACK, also where MQTT.js would throw. */
export const grantsOf = (client, filters, options = {}) =>
  new Promise((resolve) => client.subscribe(filters, options, (_error, _granted, packet) => resolve(packet.granted)))
