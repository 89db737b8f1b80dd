import { setTimeout } from 'node:timers/promises'
import { z } from 'zod'
import type { Connection, Session } from '../../../broker/index.js'
import { ending } from '../../../broker/model/endings.js'
import { Slices } from '../../../pacing/slices.js'
import type { ApiContext } from '../../context.js'
import { wholeCluster } from '../../fields.js'
import { listing, only } from '../../listing.js'
import { operation } from '../../operation.js'
import { notFound } from '../../protocol.js'
import { withLastDisconnect } from './last-disconnect.js'
import { publishRate, RATE_SPAN_MS } from './publish-rate.js'
import { connectionRow, searchTextOf, sessionDetail, sessionRow } from './rows.js'
import { atItsNode, oneClient, sessionSorts, userFilter } from './sessions.js'

function requireClient(context: ApiContext, clientId: string): { session: Session; connection: Connection } {
  const session = context.broker.sessions.get(clientId)
  if (session?.connection) return { session, connection: session.connection }
  const unknown = 'Ids are case-sensitive; `hubctl clients list` shows them.'
  const fix = session ? 'Its session is kept: `hubctl sessions show` has it.' : unknown
  throw notFound(`No client ${clientId} is connected`, fix)
}

export const clients = {
  'clients.list': listing({
    path: '/v1/clients',
    summary: 'Connected clients',
    filters: {
      cluster: wholeCluster,
      user: userFilter,
      measure: z
        .boolean()
        .default(false)
        .describe('Take a second to measure each rate now. Otherwise it is the average since it was last asked for.'),
    },
    async items(context, { user, measure }) {
      const { sessions } = context.broker
      if (measure) {
        await new Slices().each(sessions, (session) => publishRate(session, context))
        await setTimeout(RATE_SPAN_MS)
      }
      return only(
        sessions,
        ({ connection, identity }) => !!connection && (user === undefined || identity.username === user),
      )
    },
    text: searchTextOf,
    sorts: sessionSorts,
    row: (session, context) =>
      session.connection && { ...sessionRow(session, context), ...connectionRow(session.connection, context.broker) },
  }),

  'clients.show': operation({
    method: 'GET',
    path: '/v1/clients/{clientId}',
    summary: 'One connected client: its link, subscriptions, window and queue',
    input: oneClient,
    across: atItsNode,
    run: (context, { clientId }, signal) =>
      withLastDisconnect(context, clientId, signal, () =>
        sessionDetail(requireClient(context, clientId).session, context),
      ),
  }),

  'clients.kick': operation({
    method: 'DELETE',
    path: '/v1/clients/{clientId}',
    summary: "Close a client's connection. Its will is published, and a persistent session stays",
    input: oneClient,
    across: atItsNode,
    run: (context, { clientId }) =>
      context.broker.turn.run(() => {
        const { session, connection } = requireClient(context, clientId)
        connection.close(ending('kicked', 'an operator kicked it'))
        return { clientId, sessionKept: !session.ended }
      }),
  }),
}
