import { Flags } from '@oclif/core'
import { printable } from '../../text/printable.js'
import { filterFault } from '../../topics/filter.js'
import { durationFlag } from './duration-flag.js'
import { type LoginFlags, loginFlags } from './login-flags.js'
import { UsageError } from './usage.js'

const helpGroup = 'BROKER'

/** For a command that can take its events from a subscription to any broker. */
export const urlFlags = {
  url: Flags.string({
    helpGroup,
    helpValue: 'URL',
    summary: 'Subscribe to any broker: mqtt://, mqtts://, ws:// or wss://',
    exclusive: ['config', 'hub', 'node', 'from'],
  }),
  ...loginFlags,
}

/** Also for one that takes no filters of its own, and answers once. */
export const listeningFlags = {
  ...urlFlags,
  filter: Flags.string({
    helpGroup,
    multiple: true,
    helpValue: 'FILTER',
    summary: 'With --url: the topics (default: #)',
  }),
  for: durationFlag({ helpGroup, summary: 'With --url: how long to listen before answering (default: 3s)' }),
}

export interface UrlChoice extends LoginFlags {
  url?: string
  filter?: string[]
  for?: number
}

const NEED_URL = [...Object.keys(loginFlags), 'filter', 'for']
const NO_SENDERS = 'a subscriber sees only messages, and not who sent them or what became of them'
const NO_PAST = 'a subscriber knows nothing from before it subscribed'
const NOT_WITH_URL: Record<string, string> = {
  client: NO_SENDERS,
  user: NO_SENDERS,
  problems: NO_SENDERS,
  packets: NO_SENDERS,
  cluster: NO_SENDERS,
  since: NO_PAST,
  until: NO_PAST,
}

export function checkUrlChoice(flags: UrlChoice): void {
  const given = Object.entries(flags).flatMap(([name, value]) => (value === undefined || value === false ? [] : name))
  for (const name of given) {
    if (flags.url === undefined && NEED_URL.includes(name)) throw new UsageError(`--${name} needs --url`)
    if (flags.url !== undefined && name in NOT_WITH_URL) {
      const fix = 'For that, run `hubctl proxy --to URL`, and connect the clients to it.'
      throw new UsageError(`--${name} cannot go with --url: ${NOT_WITH_URL[name]}`, fix)
    }
  }
  for (const filter of flags.filter ?? []) {
    const fault = filterFault(filter)
    if (fault !== undefined) throw new UsageError(printable(`The filter ${filter} ${fault}`))
  }
}
