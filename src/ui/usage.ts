import type { Command } from '@oclif/core'
import { suggestKey } from '../config/suggest.js'
import { UserError } from '../text/user-error.js'

/** A command line that is wrong. It exits 2. */
export class UsageError extends UserError {}

/** For work that fails only over what was typed. */
export function checkUsage<Result>(check: () => Result): Result {
  try {
    return check()
  } catch (error) {
    throw error instanceof UserError ? new UsageError(error.message, error.fix) : error
  }
}

/** An error of oclif's parser, or of `this.error`, worded as all other errors are. oclif would add the whole help. */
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
  const meant =
    written.startsWith('--') && suggestKey(written.slice(2), Object.keys({ ...command.baseFlags, ...command.flags }))
  return new UsageError(`Unknown flag ${written}`, meant ? `Did you mean --${meant}?` : help)
}
