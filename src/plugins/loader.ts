import { createRequire } from 'node:module'
import { resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import type { PluginConfig } from '../config/config.js'
import { UserError } from '../text/user-error.js'
import { type Extension, placeOf } from './extension.js'
import { describeThrown, withTimeout } from './hook.js'

const LOAD_TIMEOUT_MS = 30_000

/** What a plugin's module may export besides its function. */
export interface PluginInfo {
  version?: string
  description?: string
}

/** Node caches a module for the life of the process, so each load imports it under a new URL. */
let loads = 0

/** A package is resolved from the working folder first, then from hubctl's own location. */
function specifierOf(module: string): string {
  const require = createRequire(resolve('plugins'))
  try {
    const file = require.resolve(module)
    delete require.cache[file]
    return `${pathToFileURL(file)}?load=${++loads}`
  } catch {
    return module
  }
}

async function setUp({ module, options }: PluginConfig, { hub }: Extension): Promise<PluginInfo> {
  const { default: plugin, version, description } = await import(specifierOf(module))
  if (typeof plugin !== 'function') {
    throw new UserError('its default export is not a function', 'Write: export default function (hub, options) { … }')
  }
  // Pass a copy, because a reload compares the new config with this one.
  await plugin(hub, structuredClone(options))
  const text = (value: unknown): string | undefined => (typeof value === 'string' ? value : undefined)
  return { version: text(version), description: text(description) }
}

/** Runs the plugin's function. If that fails, this unloads whatever the plugin had set up, and throws a UserError. */
export async function loadPlugin(config: PluginConfig, extension: Extension): Promise<PluginInfo> {
  try {
    return await withTimeout(
      LOAD_TIMEOUT_MS,
      `it was not ready within ${LOAD_TIMEOUT_MS / 1000} s`,
      setUp(config, extension),
    )
  } catch (error) {
    await extension.close()
    const why = describeThrown(error).replace(/\?load=\d+/g, '')
    throw new UserError(`The plugin ${config.name} (${config.module}) failed to load: ${why}`, fixFor(config, error))
  }
}

function fixFor({ module }: PluginConfig, error: unknown): string {
  if (error instanceof UserError && error.fix) return error.fix
  const place = placeOf(error)
  if (place !== undefined) return `Fix it or its options, or take it out of the config. It failed at ${place}.`
  if (error instanceof SyntaxError) return `node --check ${module} shows the line.`
  return 'Fix or install it, or take it out of the config.'
}
