import { chalkStderr as chalk } from 'chalk'
import type { AccessRules } from '../../auth/rules.js'
import type { Config, RecorderConfig } from '../../config/config.js'
import { exactDuration, exactSize } from '../../config/formats/units.js'
import { printable } from '../../text/printable.js'

const NAMED_USERS = 5

function whoMayLogIn({ principals, anonymous, others, realms, jwt }: Config, access: AccessRules): string {
  if (access.open) return 'anyone on this machine, with no password (no principals are configured)'
  const names = principals.slice(0, NAMED_USERS).map(({ username }) => username)
  if (principals.length > NAMED_USERS) names.push(`${principals.length - NAMED_USERS} more`)
  if (access.registry.hasHadUsers) names.push('those of `hubctl users list`')
  if (jwt) names.push('clients with a token')
  if (others) names.push('others that a listener vouches for')
  for (const realm of Object.keys(realms)) names.push(`the realm ${realm}`)
  if (anonymous) names.push('anonymous clients')
  return names.join(', ')
}

function whatIsRecorded({ max, keep, payloads }: RecorderConfig): string {
  if (max === 0) return 'off'
  const what = payloads ? 'every message, with its payload,' : 'every message, without its payload,'
  return `${what} for up to ${exactDuration(keep)} or ${exactSize(max)} (hubctl trace --since 1h)`
}

/** What `serve` prints once it listens. */
export function renderBanner(config: Config, access: AccessRules, urls: string[], version: string): string {
  const rows = [
    ['config', config.file ?? 'none, so the defaults (hubctl init writes one)'],
    ...urls.map((url) => ['listening', url]),
    ['logins', whoMayLogIn(config, access)],
    ['data', config.storage.dir],
    ['recording', whatIsRecorded(config.recorder)],
    ...(config.logger.path === undefined ? [] : [['log', config.logger.path]]),
    ['try', "hubctl trace '#'   hubctl top   hubctl doctor   (in another terminal)"],
  ]
  const lines = rows.map(([label, text]) => `  ${chalk.dim(label.padEnd(9))}  ${printable(text)}`)
  return [`${chalk.bold(`hubctl ${version}`)} is running as ${printable(config.name)}`, ...lines].join('\n')
}
