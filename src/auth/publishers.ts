import type { Topic } from '../topics/topic.js'
import type { Identity, Verdict } from './access.js'
import type { Account } from './account.js'
import { cite } from './permits.js'
import { similarity, valuesIn } from './rule-index.js'

/** A user who may publish to a topic. */
export interface PermittedPublisher {
  identity: Identity
  /** The client id that the user must have, if the permit contains `%c`. */
  clientId?: string
  verdict: Verdict
}

/** Tries a client id that matches no topic level, then each id that would make a permit match. */
export function publisherIn(account: Account, identities: Identity[], topic: Topic): PermittedPublisher | undefined {
  const name = topic.toString()
  const candidates = account.config.permissions.flatMap(({ filter }) => valuesIn(filter, '%c', name))
  for (const identity of identities) {
    for (const clientId of [undefined, ...candidates]) {
      const permits = account.permitsFor(clientId ?? '\0', identity)
      if (permits.mayPublish(topic)) return { identity, clientId, verdict: permits.explainPublish(topic) }
    }
  }
  return undefined
}

/** Says which permit comes nearest to allowing the topic. Yields the best answer so far after each account. */
export function* nearestPublishPermit(accounts: Iterable<[realm: unknown, Account]>, topic: Topic): Generator<string> {
  const levels = topic.toString().split('/')
  let best = { score: -1, why: 'the config has no pub permit' }
  for (const [, account] of accounts) {
    const { rule, nearest, why } = account.permitsFor('%c').explainPublish(topic)
    const owner = account.name
    if (rule) return yield `${owner} has ${why}`
    const score = nearest ? similarity(nearest.filter.split('/'), levels) : -1
    if (nearest && score > best.score) best = { score, why: `the nearest is ${cite(nearest)}, of ${owner}` }
    yield best.why
  }
}
