import type { Session } from '../../../broker/index.js'
import type { Disconnected, Stamp } from '../../../observe/trace/lines.js'
import type { ApiContext } from '../../context.js'
import { notFound } from '../../protocol.js'
import type { SessionDetail } from './rows.js'

/** Most disconnects are recent, so the whole recording is read last. */
const LOOK_BACKS_MS = [3_600_000, 86_400_000, Number.POSITIVE_INFINITY]

const KEEP_SESSION = 'To keep a session, connect with Clean Session off (in 5.0, with a Session Expiry Interval too).'

type LastDisconnect = (Disconnected & Stamp) | undefined

/** It changes only with the session's connection, and `top` asks every second. */
const known = new WeakMap<Session, { state: string; last: LastDisconnect }>()

/** How the client's last connection ended. Undefined if the recording lacks that, as it does after a crash. */
export async function lastDisconnectOf(
  context: ApiContext,
  clientId: string,
  signal: AbortSignal,
): Promise<LastDisconnect> {
  const session = context.broker.sessions.get(clientId)
  const state = `${session?.connection?.openedAt} ${session?.connection?.peer.port} ${session?.offlineSince}`
  const cached = session && known.get(session)
  if (cached !== undefined && cached.state === state) return cached.last
  const last = await search(context, clientId, session?.connection !== undefined, signal)
  if (session) known.set(session, { state, last })
  return last
}

async function search(
  { recorder, broker }: ApiContext,
  client: string,
  online: boolean,
  signal: AbortSignal,
): Promise<LastDisconnect> {
  const until = broker.turn.clock.wall()
  for (const ms of LOOK_BACKS_MS) {
    let last: LastDisconnect
    let connectsSince = 0
    for await (const lines of recorder.source.summary({ client, since: Math.max(0, until - ms), until }, signal)) {
      for (const line of lines) {
        if (line.type === 'connected') connectsSince++
        if (line.type !== 'disconnected') continue
        last = line
        connectsSince = 0
      }
    }
    if (connectsSince > (online ? 1 : 0)) return undefined
    if (last !== undefined) return last
  }
  return undefined
}

/** Adds the last disconnect to a session's detail or, if there is no such session or client, to the error. */
export async function withLastDisconnect(
  context: ApiContext,
  clientId: string,
  signal: AbortSignal,
  detail: () => SessionDetail,
): Promise<SessionDetail> {
  const { broker } = context
  const found = await broker.turn.run(detail).catch(async (error) => {
    const last = error.status === 404 && (await lastDisconnectOf(context, clientId, signal))
    if (!last) throw error
    const fix = broker.sessions.get(clientId) ? error.fix : KEEP_SESSION
    throw notFound(`${error.message}. It left at ${last.time}: ${last.reason}`, fix)
  })
  return { ...found, lastDisconnect: await lastDisconnectOf(context, clientId, signal) }
}
