import { findBroker } from '../../api/client/discovery.js'
import type { ResultOf } from '../../api/client/operation-types.js'
import { UserError } from '../../text/user-error.js'

export interface LocalChoice {
  config?: string
  node?: string
}

/** Identifies a broker on this machine, for work on its ports or files that cannot be relayed through another node. */
export async function localIdentity(choice: LocalChoice, find = findBroker): Promise<ResultOf<'identity'> | undefined> {
  const { config, node } = choice
  const identity = await (await find({ config, node }))?.at(undefined).call('identity', {})
  if (node === undefined || identity?.name === node) return identity
  const fix = identity ? `The one that runs is named ${identity.name}.` : 'Start it with `hubctl serve`.'
  throw new UserError(`No broker named ${node} is running for this user on this machine`, fix)
}
