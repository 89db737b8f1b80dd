import { isDeepStrictEqual } from 'node:util'
import { UserError } from '../../text/user-error.js'
import { NEW_IN_2_1, PLUGINS_NEW_IN_2_1 } from './directives.js'
import { Findings } from './findings.js'
import { type Place, unreadable } from './lines.js'
import type { Directive } from './options.js'

/** The rules of 1.x mean what they do in 2.0. */
export type Version = '2.0' | '2.1'

/**
 * The version that ran a config: the one that the user states, or 2.1 if no other can run it. Other files prove nothing,
 * since 2.0 also reads what 2.1 has saved.
 */
export function versionOf(directives: Directive[], stated: string | undefined): Version | undefined {
  const proof = directives.find(
    ({ name, value }) => NEW_IN_2_1.has(name) || (name === 'plugin' && PLUGINS_NEW_IN_2_1.test(value)),
  )
  if (stated === undefined) return proof && '2.1'
  if (!/^(1\.\d|2\.[01])(\.\d+)?$/.test(stated))
    throw new UserError(`--mosquitto-version ${stated} is not known`, 'Give 1.x, 2.0 or 2.1 in digits, such as 2.0.18.')
  if (stated.startsWith('2.1')) return '2.1'
  if (proof) throw unreadable(proof, `Mosquitto ${stated} cannot run this line`, 'Check --mosquitto-version.')
  return '2.0'
}

/** Mosquitto 1.x lets anonymous clients in unless an option says otherwise, or sets up any way to log in. */
export function isOpenByDefault(directives: Directive[], stated: string | undefined): boolean {
  return (
    stated?.startsWith('1.') === true &&
    !directives.some(({ name }) => /^(password_file|psk_file|(auth_)?plugin)$/.test(name))
  )
}

/** What `read` makes of a rule. If the version is unknown and matters, it stops: either guess could grant too much. */
export function readAs<Result>(
  version: Version | undefined,
  { at, filter }: { at: Place; filter: string },
  findings: Findings,
  read: (version: Version, findings: Findings) => Result,
): Result {
  if (version !== undefined || isDeepStrictEqual(read('2.0', new Findings()), read('2.1', new Findings())))
    return read(version ?? '2.0', findings)
  throw unreadable(
    at,
    `the rule for ${filter} covers different topics in Mosquitto 2.0 and 2.1, and the config does not show which you ran`,
    'Add --mosquitto-version 2.0 or --mosquitto-version 2.1, or the 1.x that you ran. `mosquitto -h` prints the version.',
  )
}
