import type { Entry } from '../../../auth/registry/entries.js'
import type { RegistryFollower, ReplaceCheck } from '../../../cluster/registry/registry-stream.js'
import { within } from '../../../pacing/within.js'
import { UserError } from '../../../text/user-error.js'
import { askAll, requireMember } from '../../cluster/nodes.js'
import type { ApiContext } from '../../context.js'
import { noInput } from '../../fields.js'
import { operation } from '../../operation.js'
import { ApiError, NO_ANSWER } from '../../protocol.js'

/** Longer than NATS takes to elect a leader. */
const NATS_TIMEOUT_MS = 12_000

export interface Changed {
  /** In a cluster: the nodes that did not confirm the change. They apply it as soon as they reach NATS. */
  unanswered?: string[]
}

/** The version for the next change to a name. */
export const nextVersion = ({ access, broker }: ApiContext, subject: Pick<Entry, 'kind' | 'name'>): number =>
  Math.max(Math.floor(broker.turn.wall), (access.registry.find(subject)?.version ?? 0) + 1)

/** Runs a step that needs NATS. It does nothing on a broker that runs alone. */
async function inCluster(
  { cluster }: ApiContext,
  consequence: string,
  step: (follower: RegistryFollower, signal: AbortSignal) => Promise<void>,
): Promise<void> {
  if (cluster === undefined) return
  requireMember(cluster)
  const aborter = new AbortController()
  const done = step(cluster.incarnation?.registry as RegistryFollower, aborter.signal).then(
    () => true,
    // Requests to NATS are retried, so any other error means that the node has lost its place in the cluster.
    (error: unknown) => (error instanceof UserError ? Promise.reject(error) : false),
  )
  if (!(await within(NATS_TIMEOUT_MS, done).finally(() => aborter.abort())))
    throw new ApiError(NO_ANSWER, `NATS does not answer, so ${consequence}`, 'See `hubctl cluster status`.')
}

/** Resolves once this node has every user and ban of its cluster. */
export const catchUp = (context: ApiContext): Promise<void> =>
  inCluster(context, 'nothing was changed', (follower) => follower.catchUp())

/**
 * Applies the entries that `decide` returns, which sees every earlier change. Resolves once they are stored, and hold on
 * every node. `check` sees what another node may have written meanwhile.
 */
export async function changeRegistry(
  context: ApiContext,
  decide: () => Entry[] | Promise<Entry[]>,
  check?: ReplaceCheck,
): Promise<Changed> {
  const { registry, broker, cluster } = context
  const count = await registry.changes.run(async () => {
    await catchUp(context)
    const entries = await decide()
    if (entries.length === 0) return 0
    if (broker.stopping) throw new UserError('The broker is shutting down')
    await inCluster(context, 'the change may or may not have been made', (follower, signal) =>
      follower.publish(entries, signal, check),
    )
    for (const entry of entries) registry.merge(entry)
    await registry.flush()
    return entries.length
  })
  if (cluster === undefined || count === 0) return {}
  const { unanswered } = await askAll(context, (api) => api.call('registry.sync', {}))
  return unanswered.length > 0 ? { unanswered } : {}
}

export const registrySync = {
  'registry.sync': operation({
    method: 'POST',
    path: '/v1/cluster/sync',
    summary: "A step of a change to users or bans: this node reads the cluster's latest, and applies them",
    input: noInput,
    async run(context): Promise<{ synced: true }> {
      await catchUp(context)
      return { synced: true }
    },
  }),
}
