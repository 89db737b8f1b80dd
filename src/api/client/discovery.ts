import { setMaxListeners } from 'node:events'
import { realpathSync } from 'node:fs'
import { resolve } from 'node:path'
import { UserError } from '../../text/user-error.js'
import { ApiError, BrokerGone } from '../protocol.js'
import { listSockets } from '../socket-folder.js'
import { ApiClient } from './client.js'
import type { ResultOf } from './operation-types.js'

const ANSWER_TIMEOUT_MS = 5000
/** Once the named broker has answered, others get only this long, so that a suspended one causes no delay. */
const OTHERS_TIMEOUT_MS = 500

/** The flags that select a broker. */
export interface BrokerChoice {
  config?: string
  hub?: string
  /** A node of that broker's cluster. */
  node?: string
}

interface RunningBroker {
  client: ApiClient
  pid: number
  /** Missing if the broker did not answer in time. */
  identity?: ResultOf<'identity'>
}

/** The selected broker, or undefined if it is not running. Throws if the selection is ambiguous. */
export async function findBroker({ config, hub, node }: BrokerChoice): Promise<ApiClient | undefined> {
  if (hub !== undefined) return remote(hub).at(node)
  const serves = ({ identity }: RunningBroker): boolean =>
    config === undefined || (identity?.configFile !== undefined && realPath(identity.configFile) === realPath(config))
  const isNamed = (broker: RunningBroker): boolean =>
    config === undefined ? broker.identity?.name === node : serves(broker)
  const running = await runningBrokers(isNamed)
  const candidates = narrowed(running.filter(serves), node)
  if (candidates.length > 1) {
    const shareTheName = node !== undefined && candidates[0].identity?.name === node
    const pick = shareTheName ? '--config FILE' : '--node NAME or --config FILE'
    const fix = config ? 'Stop one, or use --hub URL.' : `Pick one with ${pick}.`
    throw new UserError(`${candidates.length} brokers are running:\n${describe(candidates)}`, fix)
  }
  const found = candidates[0] ?? running.find(({ identity }) => identity === undefined)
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

/** The broker with that name or, if all brokers are in one cluster, any one of them to relay the call. */
function narrowed(brokers: RunningBroker[], node: string | undefined): RunningBroker[] {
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

async function runningBrokers(isNamed?: (broker: RunningBroker) => boolean): Promise<RunningBroker[]> {
  const waiting = new AbortController()
  const giveUpAfter = (ms: number): unknown => setTimeout(() => waiting.abort(), ms).unref()
  setMaxListeners(0, waiting.signal)
  giveUpAfter(ANSWER_TIMEOUT_MS)
  const asked = listSockets().map(async ({ path, pid }): Promise<RunningBroker[]> => {
    const client = new ApiClient({ socketPath: path })
    try {
      const identity = await client.call('identity', {}, waiting.signal)
      const broker = { client: new ApiClient(client.address, {}, identity.source), pid, identity }
      if (isNamed?.(broker)) giveUpAfter(OTHERS_TIMEOUT_MS)
      return [broker]
    } catch (error) {
      if (error instanceof BrokerGone) return []
      if (waiting.signal.aborted) return [{ client, pid }]
      throw error
    }
  })
  return (await Promise.all(asked)).flat().sort((a, b) => a.pid - b.pid)
}

function describe(brokers: RunningBroker[]): string {
  const lines = brokers.map(({ pid, identity }) => {
    if (identity === undefined) return `  pid ${pid}  does not answer`
    return `  pid ${pid}  ${identity.name}  ${identity.listeners.join(' ')}  ${identity.source?.of ?? identity.configFile ?? 'no config file'}`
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
