import type { Command } from '@oclif/core'
import { suggestKey } from '../../config/schema/suggest.js'
import { UserError } from '../../text/user-error.js'

/**
 * Advice for commands that take no `--hub`. The API cannot tell at which address its listeners are reachable from here.
 */
const IN_PLACE_OF_HUB: Record<string, string | undefined> = {
  url: 'Give its MQTT address with --url mqtt://HOST:PORT, or pick one that runs here with --config FILE or --node NAME.',
  dir: "Run it on the broker's machine, and pick the broker there with --config FILE or --node NAME.",
}

/** A mistake on the command line. The exit code is 2. */
export class UsageError extends UserError {}

/** Turns a UserError from checking an argument into a UsageError. `flag` is put before the message. */
export function checkUsage<Result>(check: () => Result, flag?: string): Result {
  try {
    return check()
  } catch (error) {
    if (!(error instanceof UserError)) throw error
    throw new UsageError(flag ? `${flag}: ${error.message}` : error.message, error.fix)
  }
}

/** Rewrites an error from oclif's parser or `this.error` in our usual form. oclif would append the whole help text. */
export function usageErrorOf(error: Error & { flags?: string[] }, command: Command.Class): UsageError {
  const help = `See \`hubctl ${command.id.replaceAll(':', ' ')} --help\`.`
  if (error.flags === undefined) {
    const message = error.message
      .replace('\nSee more help with --help', '')
      .replace(/^The following errors? occurred:\s*/, '')
      .replace(/^Parsing (\S+)\s+/, '$1: ')
      .replace(/^Missing 1 required arg:\n(\S+).*/s, (_, name: string) => `${name.toUpperCase()} is missing`)
    return new UsageError(message, help)
  }
  // What follows the name may be a password.
  const [written] = /^--[^=]*|^-./su.exec(error.flags[0]) ?? error.flags
  const known = Object.keys({ ...command.baseFlags, ...command.flags })
  const instead = written === '--hub' && known.map((flag) => IN_PLACE_OF_HUB[flag]).find(Boolean)
  if (instead) return new UsageError("This command does not use a broker's HTTP API, so it takes no --hub", instead)
  const meant = written.startsWith('--') && suggestKey(written.slice(2), known)
  return new UsageError(`Unknown flag ${written}`, meant ? `Did you mean --${meant}?` : help)
}
