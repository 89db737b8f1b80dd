import { z } from 'zod'
import { byRecipient, type DeadLetterQueue, Retry, type RetryOutcome, sessionOf } from '../../../broker/index.js'
import { UserError } from '../../../text/user-error.js'
import { changeEach } from '../../change-each.js'
import { askWholeCluster, clientOf, type NodeRef, requireMember } from '../../cluster/nodes.js'
import type { ApiContext } from '../../context.js'
import { operation } from '../../operation.js'
import { NoAnswer } from '../../protocol.js'

/** Keeps one request small. */
const RECIPIENTS_PER_CALL = 200

export interface RetryResult {
  retried: number
  /** How many remain dead letters. `clients` says for whom and why. */
  kept: number
  /** In a cluster, `node` is the one that made the retry, under its own config. */
  clients: (RetryOutcome & { node?: string })[]
}

const heldQueue = z.object({ id: z.string(), clientId: z.string(), bridge: z.string().optional(), store: z.string() })
type HeldQueue = z.output<typeof heldQueue>

function resultOf(clients: RetryOutcome[]): RetryResult {
  const sum = (counts: number[]): number => counts.reduce((total, count) => total + count, 0)
  const retried = sum(clients.map((outcome) => outcome.retried))
  return { retried, kept: sum(clients.flatMap(({ kept }) => Object.values(kept))), clients }
}

async function retry({ broker, cluster }: ApiContext, queues: DeadLetterQueue[]): Promise<RetryOutcome> {
  const attempt = new Retry(broker, queues)
  const { deadLetters: recipient } = queues[0]
  const revive = (): void => attempt.revive()
  if (sessionOf(broker, recipient) === undefined && queues.some(({ deadLetters }) => deadLetters.subscriptions))
    await (cluster
      ? requireMember(cluster).handoverTarget.take(recipient.clientId, undefined, revive)
      : broker.turn.run(revive))
  await changeEach(broker, attempt.steps(), (loading) => loading)
  return attempt.outcome
}

/** Retries the dead letters on this broker. */
export async function retryHere(context: ApiContext, client: string | undefined): Promise<RetryResult> {
  const letters = context.broker.deadLetters.of(client).filter(({ deadLetters }) => deadLetters.reason !== 'lost')
  const outcomes: RetryOutcome[] = []
  for (const queues of byRecipient(letters, ({ deadLetters }) => deadLetters))
    outcomes.push(await retry(context, queues))
  return resultOf(outcomes)
}

export const retryOnNode = operation({
  method: 'POST',
  path: '/v1/dead-letters/retry-on-node',
  summary: 'A step of a retry in a cluster: bring groups of dead letters to this node, and retry them',
  input: z.strictObject({
    recipients: z
      .array(z.array(heldQueue).min(1))
      .describe('For each recipient, its groups and the nodes that hold them.'),
    withoutSession: z.boolean().describe('Also for recipients whose session is not on this node.'),
  }),
  /** Returns an outcome for each recipient, or null for one that was skipped. */
  async run(context, { recipients, withoutSession }): Promise<(RetryOutcome | null)[]> {
    const { claims, handoverTarget, store: own } = requireMember(context.cluster)
    const outcomes: (RetryOutcome | null)[] = []
    // A queue can move only once it has a claim.
    await claims.confirmAll()
    for (const held of recipients) {
      if (!withoutSession && sessionOf(context.broker, held[0]) === undefined) {
        outcomes.push(null)
        continue
      }
      for (const { id, store } of held) if (store !== own) await handoverTarget.inherit(id, store)
      const queues = held.flatMap(({ id }) => (context.broker.sessions.get(id) as DeadLetterQueue | undefined) ?? [])
      // If some queues were missing, the others' messages would be delivered out of order.
      if (queues.length < held.length)
        throw new UserError(`The dead letters of ${held[0].clientId} changed during the retry`, 'Run it again.')
      outcomes.push(await retry(context, queues))
    }
    return outcomes
  },
})

/** A recipient's dead letters may be on several nodes. They are moved to its session's node, and requeued in order. */
export async function retryAcross(
  context: ApiContext,
  client: string | undefined,
  signal: AbortSignal,
): Promise<RetryResult> {
  const step = (node: NodeRef, recipients: HeldQueue[][], withoutSession: boolean): Promise<(RetryOutcome | null)[]> =>
    clientOf(context, node, 'alone').call('dead-letters.retry-on-node', { recipients, withoutSession }, signal)
  const { answers, unanswered } = await askWholeCluster(context, (api) =>
    api.call('dead-letters.summary', { client }, signal),
  )
  if (unanswered.length > 0) throw new NoAnswer(unanswered, 'nothing was retried')
  // With no recipients, the step only has the node claim its queues.
  await Promise.all(answers.map(({ node }) => step(node, [], false)))
  const groups = answers.flatMap(({ node, answer }) => answer.groups.map((group) => ({ ...group, store: node.id })))
  const letters = groups
    .filter(({ reason }) => reason !== 'lost')
    .sort((one, other) => one.since.localeCompare(other.since))
  let left: HeldQueue[][] = byRecipient(letters, (group) => group)
  const outcomes: RetryResult['clients'] = []
  for (const withoutSession of [false, true]) {
    for (const { node } of answers) {
      const asked = left.filter(([{ store }]) => !withoutSession || store === node.id)
      const done = new Set<HeldQueue[]>()
      for (let at = 0; at < asked.length; at += RECIPIENTS_PER_CALL) {
        const answer = await step(node, asked.slice(at, at + RECIPIENTS_PER_CALL), withoutSession)
        for (const [index, outcome] of answer.entries()) {
          if (outcome === null) continue
          outcomes.push({ ...outcome, node: node.name })
          done.add(asked[at + index])
        }
      }
      left = left.filter((recipient) => !done.has(recipient))
    }
  }
  return resultOf(outcomes)
}
