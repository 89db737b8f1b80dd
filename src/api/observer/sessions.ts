import type { ObservedClient, ObservedSubscription } from '../../observe/observer/observed-clients.js'
import { hostOf } from '../../observe/trace/facts.js'
import { isoTime } from '../../text/phrases.js'
import { covers } from '../../topics/filter.js'
import type { InputOf } from '../client/operation-types.js'
import { listHandlers, only } from '../listing.js'
import type { CallHandlers } from '../operation.js'
import type { ConnectionRow, SessionDetail, SubscriptionRow } from '../operations/sessions/rows.js'
import { notFound } from '../protocol.js'
import type { PictureContext } from './observed.js'
import type { ClientRow } from './saved-state.js'

const LISTED_SUBSCRIPTIONS = 1000
/** MQTT's own limit, as the broker's is not known. */
const LARGEST_WINDOW = 65_535

function connectionOf({ connection, connect, lastActiveAt }: ObservedClient, now: number): ConnectionRow | undefined {
  if (connection === undefined) return undefined
  return {
    address: hostOf(connection.address),
    port: Number(/:(\d+)$/.exec(connection.address ?? '')?.[1] ?? 0),
    listener: '',
    protocol: connect?.mqtt ?? '',
    cleanStart: connect?.cleanStart ?? false,
    keepalive: connect?.keepalive ?? 0,
    connectedAt: isoTime(connection.openedAt),
    silentMs: now - lastActiveAt,
    bytesReceived: 0,
    window: LARGEST_WINDOW,
  }
}

function clientRow(client: ObservedClient, now: number): ClientRow {
  const { clientId, username, online, persistent, connect, lastDisconnect, queued, inflight } = client
  return {
    clientId,
    username,
    online,
    persistent,
    createdAt: isoTime(client.createdAt),
    offlineSince: online ? undefined : (lastDisconnect?.time ?? isoTime(client.createdAt)),
    expiryMs: typeof connect?.expiry === 'number' ? 1000 * connect.expiry : undefined,
    subscriptions: client.subscriptions.size,
    queued,
    queuedBytes: 0,
    inflight,
    awaitingRelease: 0,
    published: client.published.total,
    delivered: client.delivered,
    dropped: client.dropped,
    rate: client.published.at(now),
    ...connectionOf(client, now),
  }
}

function* clientRows({ picture, saved, now }: PictureContext): Generator<ClientRow> {
  if (saved !== undefined) yield* saved.sessions
  else for (const client of picture.clients.sessions()) yield clientRow(client, now)
}

function subscriptionRow({ session, requested, qos, group }: ObservedSubscription): SubscriptionRow {
  const { clientId, online } = session
  return { clientId, filter: requested, qos, online, group, noLocal: false, retainAsPublished: false, trusted: false }
}

function requireSession({ picture: { clients } }: PictureContext, clientId: string): ObservedClient {
  const client = clients.sessionOf(clientId)
  if (client !== undefined) return client
  const last = clients.byId.get(clientId)?.lastDisconnect
  if (last === undefined) throw notFound(`No client ${clientId} was seen`, 'Ids are case-sensitive.')
  throw notFound(`There is no session ${clientId}. It left at ${last.time}: ${last.reason}`)
}

function detailOf(context: PictureContext, clientId: string): SessionDetail {
  const client = requireSession(context, clientId)
  const saved = context.saved?.sessions.find((row) => row.clientId === clientId)
  const row = saved ?? clientRow(client, context.now)
  return {
    ...row,
    connection: row.connectedAt === undefined ? undefined : (row as ConnectionRow),
    lastDisconnect: client.lastDisconnect,
    subscriptions: [...client.subscriptions.values()].slice(0, LISTED_SUBSCRIPTIONS).map(subscriptionRow),
    subscriptionCount: client.subscriptions.size,
    survivesRestart: row.persistent,
    queuesOffline: row.persistent,
    gaps: [],
    observed: true,
  }
}

const sessionList = (online?: 'online') =>
  listHandlers({
    items: (context: PictureContext, { user, state = online }: InputOf<'sessions.list'>) =>
      only(clientRows(context), (row) => {
        const states = [undefined, row.online ? 'online' : 'offline', row.persistent ? 'persistent' : 'clean']
        // A bundle's client may have left between the listing of sessions and that of connections.
        if (online && row.connectedAt === undefined) return false
        return states.includes(state) && (user === undefined || row.username === user)
      }),
    text: ({ clientId, username = '', address = '' }) => `${clientId}\n${username}\n${address}`,
    sorts: {
      id: (row) => row.clientId,
      user: (row) => row.username ?? '',
      rate: (row) => row.rate + row.published / 1e15,
      published: (row) => row.published,
      delivered: (row) => row.delivered,
      queued: (row) => row.queued,
      inflight: (row) => row.inflight,
      dropped: (row) => row.dropped,
      subscriptions: (row) => row.subscriptions,
      newest: (row) => Date.parse(row.connectedAt ?? row.offlineSince ?? row.createdAt),
    },
    row: (row) => row,
  })

export const sessionHandlers: Record<string, CallHandlers<PictureContext>> = {
  'sessions.list': sessionList(),
  'clients.list': sessionList('online'),
  'sessions.show': { run: (context, { clientId }) => detailOf(context, String(clientId)) },
  'clients.show': {
    run(context, { clientId }) {
      const detail = detailOf(context, String(clientId))
      if (!detail.online)
        throw notFound(`No client ${clientId} is connected`, '`hubctl sessions show` has its session.')
      return detail
    },
  },
  'subscriptions.list': listHandlers({
    *items(context: PictureContext, { clientId, topic }: InputOf<'subscriptions.list'>) {
      const sessions = clientId === undefined ? context.picture.clients.sessions() : [requireSession(context, clientId)]
      for (const { subscriptions } of sessions)
        yield* only(subscriptions.values(), ({ filter }) => topic === undefined || covers(filter, topic))
    },
    text: ({ session, requested }) => `${session.clientId}\n${requested}`,
    sorts: {
      id: ({ session, requested }) => `${session.clientId}\0${requested}`,
      filter: ({ requested }) => requested,
      qos: ({ qos }) => qos,
    },
    row: subscriptionRow,
  }),
}
