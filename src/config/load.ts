import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import { UserError } from '../text/user-error.js'
import { checkBridges } from './checks/bridges.js'
import { checkCycles } from './checks/cycles.js'
import { checkFiles } from './checks/files.js'
import { checkJwt } from './checks/jwt.js'
import { checkListeners } from './checks/listeners.js'
import { checkPayloads } from './checks/payloads.js'
import { checkPrincipals } from './checks/principals.js'
import { refuseRepeats } from './checks/repeats.js'
import { checkRoutes } from './checks/routes.js'
import type { Config, ListenerConfig } from './config.js'
import { ConfigError, type Diagnostic, Report, type Validation } from './diagnostic.js'
import { readTextFile } from './formats/text-file.js'
import { parseListenUrl } from './formats/urls.js'
import { readYaml } from './formats/yaml.js'
import { normalise } from './schema/normalise.js'
import { readSettings } from './schema/read-settings.js'
import type { ConfigInput } from './schema/schema.js'

export { ConfigError, type ConfigInput, type Diagnostic }

export const DEFAULT_CONFIG_FILE = 'hubctl.yml'

export interface Overrides {
  /** Replaces the file's list. */
  listen?: string[]
}

export interface LoadedConfig {
  config: Config
  /** Warnings and notes. */
  diagnostics: Diagnostic[]
}

/**
 * The file that the flag names, else `./hubctl.yml` or `./hubctl.yaml`. Overlooking a config would start a broker that
 * is open to anyone.
 */
export function findConfigFile(flag?: string): string | undefined {
  return flag ?? [DEFAULT_CONFIG_FILE, 'hubctl.yaml'].find((file) => existsSync(file))
}

/** Throws a ConfigError if there is any error. With no file, every key has its default. */
export function loadConfig(file: string | undefined, overrides: Overrides = {}, reloading = false): LoadedConfig {
  if (file === undefined) return check({}, new Report(), overrides)
  let source: string
  try {
    source = readTextFile(file)
    // Applying an empty config would remove every user's permits, and with them their queued messages.
    if (reloading && source.trim() === '') {
      throw new UserError(`${file} is empty`, 'If it is being written, reload again. A pipe can be read only once.')
    }
  } catch (error) {
    if (!(error instanceof UserError)) throw error
    throw new ConfigError([{ severity: 'error', message: error.message, fix: error.fix }])
  }
  const { config, diagnostics } = parseConfig(source, file, overrides)
  return { config: { ...config, file: resolve(file) }, diagnostics }
}

/**
 * Like `loadConfig`, but returns the diagnostics instead of throwing. With `strict`, a warning makes the config invalid
 * too.
 */
export function diagnoseConfig(file: string, strict = false): Validation {
  try {
    const { diagnostics } = loadConfig(file)
    return { file, valid: !(strict && diagnostics.some(({ severity }) => severity === 'warning')), diagnostics }
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error
    return { file, valid: false, diagnostics: error.diagnostics }
  }
}

/** Like `loadConfig`, for text that has already been read. `file` is its name in the diagnostics. */
export function parseConfig(source: string, file: string, overrides: Overrides = {}): LoadedConfig {
  const report = new Report(file)
  const input = readYaml(source, report)
  if (input === undefined) throw new ConfigError(report.inFileOrder())
  return check(input, report, overrides)
}

/** Builds a config from an object with the same keys as a file, and runs the same checks. */
export function configFrom(input: ConfigInput): Config {
  return check(input, new Report(), {}).config
}

function check(input: unknown, report: Report, { listen }: Overrides): LoadedConfig {
  const settings = readSettings(input, report)
  if (listen?.length) settings.listen = overrideListeners(listen, report)
  const config = normalise(settings, report.locate)
  checkListeners(settings, config, report)
  checkFiles(settings, config, report)
  checkPrincipals(settings, config, report)
  checkJwt(config, report)
  checkRoutes(config, report)
  checkBridges(config, report)
  checkPayloads(settings, config, report)
  checkCycles(config, report)
  refuseRepeats(config.plugins, ['plugins'], ({ name }) => `plugin ${name}`, 'Give each its own name.', report)
  if (report.failed()) throw new ConfigError(report.inFileOrder())
  return { config, diagnostics: report.inFileOrder() }
}

function overrideListeners(urls: string[], report: Report): ListenerConfig[] {
  report.replaceWithFlag('listen')
  return urls.flatMap((url, index) => report.attempt(['listen', index], () => parseListenUrl(url)) ?? [])
}
