import { z } from 'zod'
import type { Session, Subscription } from '../../../broker/index.js'
import { covers, parseRequestedFilter, type RequestedFilter } from '../../../topics/filter.js'
import { qos, requestedFilter, topicName, wholeCluster } from '../../fields.js'
import { listing, only } from '../../listing.js'
import { operation } from '../../operation.js'
import { ApiError, notFound } from '../../protocol.js'
import { requireSession, subscriptionRow } from './rows.js'
import { atItsNode } from './sessions.js'

function* subscriptionsOf(sessions: Iterable<Session>, topic: string | undefined): Generator<Subscription | undefined> {
  for (const { subscriptions } of sessions) {
    yield undefined
    yield* only(subscriptions.values(), ({ filter }) => topic === undefined || covers(filter, topic))
  }
}

export const subscriptions = {
  'subscriptions.list': listing({
    path: '/v1/subscriptions',
    summary: 'Subscriptions',
    filters: {
      cluster: wholeCluster,
      clientId: z.string().optional().describe('Only those of this session.'),
      topic: topicName.optional().describe('Only those that match this topic.'),
    },
    across: atItsNode,
    items(context, { clientId, topic, cluster }) {
      const { sessions } = context.broker
      if (clientId === undefined) return subscriptionsOf(sessions, topic)
      return cluster && !sessions.get(clientId) ? [] : subscriptionsOf([requireSession(context, clientId)], topic)
    },
    text: ({ session, requested }) => `${session.clientId}\n${requested}`,
    sorts: {
      id: ({ session, requested }) => `${session.clientId}\0${requested}`,
      filter: ({ requested }) => requested,
      qos: (subscription) => subscription.qos,
    },
    row: subscriptionRow,
  }),

  'subscriptions.add': operation({
    method: 'POST',
    path: '/v1/sessions/{clientId}/subscriptions',
    summary: 'Subscribe a session to a filter, also one beyond its permits',
    input: z.strictObject({ clientId: z.string(), filter: requestedFilter, qos: qos.default(0) }),
    across: atItsNode,
    async run(context, { clientId, filter, qos }) {
      const { broker } = context
      const added = await broker.turn.run(() => {
        const session = requireSession(context, clientId)
        const parsed = parseRequestedFilter(filter) as RequestedFilter
        const refusal = broker.quota.refusalToSubscribe(session, filter, parsed)
        if (refusal !== undefined) throw new ApiError(409, `${clientId} cannot have another subscription: ${refusal}`)
        const { allowed, partly } = session.permits.judgeFilter(parsed.filter)
        // A filter within the permits stays subject to them, so that a reload can still revoke it.
        const options = { requested: filter, qos, trusted: !allowed || partly }
        return subscriptionRow(broker.subscriptions.subscribe(session, options, parsed))
      })
      await broker.saved()
      return added
    },
  }),

  'subscriptions.remove': operation({
    method: 'DELETE',
    path: '/v1/sessions/{clientId}/subscriptions',
    summary: 'Unsubscribe a session from a filter',
    input: z.strictObject({ clientId: z.string(), filter: requestedFilter }),
    across: atItsNode,
    async run(context, { clientId, filter }) {
      const { broker } = context
      if (!(await broker.turn.run(() => broker.subscriptions.unsubscribe(requireSession(context, clientId), filter)))) {
        throw notFound(
          `${clientId} has no subscription ${filter}`,
          'Give the filter exactly as `hubctl subscriptions list` shows it.',
        )
      }
      await broker.saved()
      return { clientId, filter }
    },
  }),
}
