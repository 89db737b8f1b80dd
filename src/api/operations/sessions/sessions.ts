import { z } from 'zod'
import type { Session } from '../../../broker/index.js'
import { atClient } from '../../cluster/relay.js'
import type { ApiContext } from '../../context.js'
import { wholeCluster } from '../../fields.js'
import { listing, only } from '../../listing.js'
import { operation } from '../../operation.js'
import { lastDisconnectOf, withLastDisconnect } from './last-disconnect.js'
import { publishRate } from './publish-rate.js'
import { requireSession, searchTextOf, sessionDetail, sessionRow } from './rows.js'

export const oneClient = z.strictObject({ clientId: z.string() })
export const atItsNode = atClient('clientId')
export const userFilter = z.string().optional().describe('Only those of this user.')

export const sessionSorts = {
  id: ({ clientId }: Session) => clientId,
  user: ({ identity }: Session) => identity.username ?? '',
  // For equal rates, the higher total comes first.
  rate: (session: Session, context: ApiContext) => publishRate(session, context) + session.published / 1e15,
  published: ({ published }: Session) => published,
  delivered: ({ deliveryQueue }: Session) => deliveryQueue.sent,
  queued: ({ deliveryQueue }: Session) => deliveryQueue.queued.messages,
  inflight: ({ deliveryQueue }: Session) => deliveryQueue.inflight.sentCount,
  dropped: ({ deliveryQueue }: Session) => deliveryQueue.dropped,
  subscriptions: ({ subscriptions }: Session) => subscriptions.size,
  newest: ({ connection, offlineSince = 0 }: Session) => connection?.openedAt ?? offlineSince,
}

export const sessions = {
  'sessions.list': listing({
    path: '/v1/sessions',
    summary: 'Sessions, online or not',
    filters: {
      cluster: wholeCluster,
      user: userFilter,
      state: z.enum(['online', 'offline', 'persistent', 'clean']).optional(),
    },
    items: ({ broker }, { user, state }) =>
      only(broker.sessions, ({ identity, connection, expiry }) => {
        const states = [undefined, connection ? 'online' : 'offline', expiry > 0 ? 'persistent' : 'clean']
        return states.includes(state) && (user === undefined || identity.username === user)
      }),
    text: searchTextOf,
    sorts: sessionSorts,
    row: (session, context) => (session.ended ? undefined : sessionRow(session, context)),
  }),

  'sessions.presence': operation({
    method: 'GET',
    path: '/v1/sessions/{clientId}/presence',
    summary: 'Whether this node has the session or, if not, when its client last disconnected here',
    input: oneClient,
    async run(context, { clientId }, signal) {
      const held = context.broker.sessions.get(clientId) !== undefined
      return { held, leftAt: held ? undefined : (await lastDisconnectOf(context, clientId, signal))?.time }
    },
  }),

  'sessions.show': operation({
    method: 'GET',
    path: '/v1/sessions/{clientId}',
    summary: 'One session, and whether it keeps messages while its client is away',
    input: oneClient,
    across: atItsNode,
    run: (context, { clientId }, signal) =>
      withLastDisconnect(context, clientId, signal, () => sessionDetail(requireSession(context, clientId), context)),
  }),

  'sessions.delete': operation({
    method: 'DELETE',
    path: '/v1/sessions/{clientId}',
    summary: 'End a session, with its connection, subscriptions and queue',
    input: oneClient,
    across: atItsNode,
    async run(context, { clientId }) {
      const { broker } = context
      const deleted = await broker.turn.run(() => {
        const session = requireSession(context, clientId)
        const row = sessionRow(session, context)
        broker.sessions.end(session, 'deleted')
        return row
      })
      await broker.saved()
      return deleted
    },
  }),
}
