import type { Session } from '../../../broker/index.js'
import type { ApiContext } from '../../context.js'

/** Over less time than this, a rate says little. */
export const RATE_SPAN_MS = 1000

const lastSamples = new WeakMap<Session, { at: number; published: number; rate: number }>()

/** Publishes per second since the last query, or else since the start. Nothing is sampled between queries. */
export function publishRate(session: Session, { startedAt }: Pick<ApiContext, 'startedAt'>): number {
  const at = Date.now()
  const last = lastSamples.get(session)
  if (last !== undefined && Math.abs(at - last.at) < RATE_SPAN_MS / 2) return last.rate
  const span = Math.max(at - (last?.at ?? Math.max(session.createdAt, startedAt)), RATE_SPAN_MS / 2)
  const rate = Math.round((100_000 * (session.published - (last?.published ?? 0))) / span) / 100
  lastSamples.set(session, { at, published: session.published, rate })
  return rate
}
