import type { ApiClient } from '../../api/client/client.js'
import type { ResultOf } from '../../api/client/operation-types.js'
import type { ClientRow, SavedState } from '../../api/observer/saved-state.js'
import { ApiError, UNSUPPORTED, unlessUnsupported } from '../../api/protocol.js'
import type { ContentView } from '../../observe/trace/lines.js'

/** Properties go too, as they can carry data. */
export function withoutPayload<Line extends ContentView>(line: Line): Line {
  const { payload, preview, encoding, properties, decoded, format, compression, decodeError, ...rest } = line
  return rest as Line
}

export function withoutPayloads(state: SavedState): SavedState {
  const { report, topics, retained } = state
  const findings = report.findings.map((finding) => ({
    ...finding,
    evidence: finding.evidence.filter((line) => !line.startsWith('payload: ')),
  }))
  return {
    ...state,
    report: { ...report, findings },
    topics: topics.map(withoutPayload),
    retained: retained.map(withoutPayload),
  }
}

/** Only a client's row describes its connection. */
const withConnections = (sessions: ClientRow[], clients: ClientRow[]): ClientRow[] => [
  ...new Map([...sessions, ...clients].map((row) => [row.clientId, row])).values(),
]

/** Asks for one part at a time, so as not to crowd the broker. What the source cannot know is left out. */
export async function readState(
  api: ApiClient,
  status: ResultOf<'status'>,
  { since, until }: { since: string; until: string },
  signal: AbortSignal,
): Promise<SavedState> {
  const cluster = status.cluster !== undefined
  const missing = new Set<string>()
  // A bundle is most needed when a node is down, so the other nodes' rows are kept.
  async function rowsOf<Row>(batches: AsyncIterable<Row[]>): Promise<Row[]> {
    const rows: Row[] = []
    try {
      for await (const batch of batches) for (const row of batch) rows.push(row)
    } catch (error) {
      if (!(error instanceof ApiError)) throw error
      if (api.source === undefined || error.status !== UNSUPPORTED) missing.add(error.message)
    }
    return rows
  }
  return {
    type: 'state',
    time: until,
    status: cluster ? await api.call('status', { cluster }, signal) : status,
    report: await api.call('doctor.report', { since, cluster }, signal),
    history: await api.call('metrics.history', { cluster }, signal),
    listeners: await api.call('listeners.list', {}, signal),
    bridges: await api.call('bridges.list', {}, signal),
    runtime: await unlessUnsupported(api.call('status.runtime', {}, signal)),
    alarms: await unlessUnsupported(api.call('alarms', { cluster }, signal)),
    cluster: await unlessUnsupported(api.call('cluster.status', {}, signal)),
    plugins: await unlessUnsupported(api.call('plugins.list', {}, signal)),
    config: await unlessUnsupported(api.call('config.settings', {}, signal)),
    sessions: withConnections(
      await rowsOf(api.batches('sessions.list', { cluster }, signal)),
      await rowsOf(api.batches('clients.list', { cluster }, signal)),
    ),
    subscriptions: await rowsOf(api.batches('subscriptions.list', { cluster }, signal)),
    topics: await rowsOf(api.batches('topics.list', { cluster }, signal)),
    retained: await rowsOf(api.batches('retained.list', {}, signal)),
    missing: [...missing],
  }
}
