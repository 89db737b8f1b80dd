import { setMaxListeners } from 'node:events'
import { realpathSync } from 'node:fs'
import { resolve } from 'node:path'
import { UserError } from '../text/user-error.js'
import { ApiClient } from './client.js'
import type { ResultOf } from './operations.js'
import { ApiError, BrokerGone } from './protocol.js'
import { listSockets } from './socket-folder.js'

const ANSWER_TIMEOUT_MS = 5000
/** Once the broker that was named has answered, a suspended one is not waited for. */
const TWIN_TIMEOUT_MS = 500

/** What the user said about which broker is meant. */
export interface BrokerChoice {
  config?: string
  hub?: string
  /** A node of that broker's cluster. */
  node?: string
}

interface Running {
  client: ApiClient
  pid: number
  /** None if it did not answer in time. */
  identity?: ResultOf<'identity'>
}

/** The broker that is meant, or nothing if it is not running. Throws if the choice is unclear. */
export async function findBroker({ config, hub, node }: BrokerChoice): Promise<ApiClient | undefined> {
  if (hub !== undefined) return remote(hub).at(node)
  const serves = ({ identity }: Running): boolean =>
    config === undefined || (identity?.configFile !== undefined && realPath(identity.configFile) === realPath(config))
  const isNamed = (broker: Running): boolean => (config === undefined ? broker.identity?.name === node : serves(broker))
  const running = await runningBrokers(isNamed)
  const meant = narrowed(running.filter(serves), node)
  if (meant.length > 1) {
    const pick = node === undefined ? '--node NAME or --config FILE' : '--config FILE'
    const fix = config ? 'Stop one, or use --hub URL.' : `Pick one with ${pick}.`
    throw new UserError(`${meant.length} brokers are running:\n${describe(meant)}`, fix)
  }
  const found = meant[0] ?? running.find(({ identity }) => identity === undefined)
  if (found === undefined || found.identity) return found?.client.at(node)
  throw new BrokerGone(`The broker with pid ${found.pid} does not answer`, 'If Ctrl-Z suspended it, resume it with fg.')
}

/** `findBroker`, for work that needs one. */
export async function requireBroker(choice: BrokerChoice): Promise<ApiClient> {
  const client = await findBroker(choice)
  if (client) return client
  if (choice.config === undefined) {
    throw new BrokerGone(
      'No broker is running for this user',
      'Start one with `hubctl serve`, or reach a remote one with --hub URL.',
    )
  }
  const others = await runningBrokers()
  const instead = others.length > 0 ? `. Running now:\n${describe(others)}` : ''
  throw new BrokerGone(
    `No broker is serving ${choice.config}${instead}`,
    `Start one with \`hubctl serve --config ${choice.config}\`.`,
  )
}

/** The broker of that name or else, if all that answer are of one cluster, any of them to pass the call on. */
function narrowed(brokers: Running[], node: string | undefined): Running[] {
  if (node === undefined) return brokers
  const named = brokers.filter(({ identity }) => identity?.name === node)
  if (named.length > 0) return named
  const answering = brokers.filter(({ identity }) => identity)
  const clusters = new Set(answering.map(({ identity }) => identity?.cluster))
  return clusters.size === 1 && !clusters.has(undefined) ? answering.slice(0, 1) : brokers
}

function remote(url: string): ApiClient {
  const token = process.env.HUBCTL_TOKEN?.trim()
  if (!/^https?:\/\/[^@?#]+$/i.test(url) || !URL.canParse(url)) {
    throw new ApiError(
      400,
      '--hub takes an http or https URL',
      "Give the broker's api.listen, such as http://127.0.0.1:8080.",
    )
  }
  if (!token) throw new UserError('--hub needs a token', 'Set HUBCTL_TOKEN to a token whose hash is in api.tokens.')
  if (/\p{Cc}/u.test(token)) throw new UserError('HUBCTL_TOKEN holds a line break or another control character')
  return new ApiClient({ url, token })
}

async function runningBrokers(isNamed?: (broker: Running) => boolean): Promise<Running[]> {
  const waiting = new AbortController()
  const giveUpAfter = (ms: number): unknown => setTimeout(() => waiting.abort(), ms).unref()
  setMaxListeners(0, waiting.signal)
  giveUpAfter(ANSWER_TIMEOUT_MS)
  const asked = listSockets().map(async ({ path, pid }): Promise<Running[]> => {
    const client = new ApiClient({ socketPath: path })
    try {
      const broker = { client, pid, identity: await client.call('identity', {}, waiting.signal) }
      if (isNamed?.(broker)) giveUpAfter(TWIN_TIMEOUT_MS)
      return [broker]
    } catch (error) {
      if (error instanceof BrokerGone) return []
      if (waiting.signal.aborted) return [{ client, pid }]
      throw error
    }
  })
  return (await Promise.all(asked)).flat().sort((a, b) => a.pid - b.pid)
}

function describe(brokers: Running[]): string {
  const lines = brokers.map(({ pid, identity }) => {
    if (identity === undefined) return `  pid ${pid}  does not answer`
    return `  pid ${pid}  ${identity.name}  ${identity.listeners.join(' ')}  ${identity.configFile ?? 'no config file'}`
  })
  return lines.join('\n')
}

/** A config may have been moved or deleted since its broker read it. */
function realPath(file: string): string {
  try {
    return realpathSync(file)
  } catch {
    return resolve(file)
  }
}
