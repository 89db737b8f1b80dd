import { writeFile } from 'node:fs/promises'
import type { ApiClient } from '../../api/client/client.js'
import { BUNDLE_FORMAT, type BundleBatch, type BundleHeader } from '../../api/observer/bundle-format.js'
import { packBlock } from '../../api/observer/gzip-blocks.js'
import type { SavedState } from '../../api/observer/saved-state.js'
import { type TimeSpec, timeOf } from '../../config/formats/times.js'
import { Coverage, gapOf } from '../../observe/source/coverage.js'
import type { SummaryLine } from '../../observe/source/event-source.js'
import type { Facts, Gap, Stamp } from '../../observe/trace/lines.js'
import { isoTime } from '../../text/phrases.js'
import { version } from '../../version.js'
import { withProgress } from '../command/progress.js'
import { plural } from '../layout/format.js'
import { withoutExcluded } from './bundle-exclusions.js'
import { readState, withoutPayload, withoutPayloads } from './bundle-state.js'
import { replaceFile } from './replace-file.js'

const BATCH_LINES = 500
const BLOCK_LENGTH = 512 * 1024

export interface BundleOptions {
  since?: TimeSpec
  payloads: boolean
  signal: AbortSignal
}

export interface BundleResult extends Pick<BundleHeader, 'since' | 'until' | 'payloads'> {
  file: string
  bytes: number
  messages: number
  sessions: number
  findings: number
  gaps: Gap[]
  missing: SavedState['missing']
}

const textOf = (lines: object[]): string => lines.map((line) => `${JSON.stringify(line)}\n`).join('')
const packBatch = (batch: BundleBatch): Promise<Buffer> => packBlock(textOf([batch]))

class EventBlock {
  private text = ''
  private since = ''
  private until = ''

  /** A message's tree stays in one block. */
  isFullBefore(line: Facts): boolean {
    return this.text.length >= BLOCK_LENGTH && !('parent' in line)
  }

  add(line: Facts & Stamp): void {
    const until = line.type === 'gap' ? line.until : line.time
    if (this.since === '' || line.time < this.since) this.since = line.time
    if (until > this.until) this.until = until
    this.text += textOf([line])
  }

  pack(): Promise<Buffer> {
    return packBlock(this.text, { since: Date.parse(this.since) || 0, until: Date.parse(this.until) || 0 })
  }
}

/** Reads everything through the API, so that it works for any source. */
export async function writeBundle(api: ApiClient, file: string, options: BundleOptions): Promise<BundleResult> {
  const { signal } = options
  const payloads = options.payloads && !api.source?.noPayloads
  const status = await api.call('status', {}, signal)
  // The source's clock, which may not be this machine's.
  const now = Date.parse(status.startedAt) + status.uptimeMs
  const since =
    options.since === undefined ? undefined : isoTime(timeOf(options.since, status.endsAt ? Date.now() : now))
  const range = { since, until: status.endsAt ?? isoTime(now) }
  const covers = { ...range, since: since ?? (await startOf(api, signal)) ?? range.until }
  const source = api.source ?? { kind: 'broker', name: status.name, blindSpots: [] }
  const header: BundleHeader = {
    type: 'bundle',
    format: BUNDLE_FORMAT,
    version: version(),
    source,
    ...covers,
    payloads,
  }
  const state = withoutExcluded(await readState(api, status, covers, signal))
  const coverage = new Coverage()
  let messages = 0

  async function* blocks(show: (text: string) => void): AsyncGenerator<Buffer> {
    yield packBlock(textOf([header, payloads ? state : withoutPayloads(state)]))
    const age = Math.max(0, Date.now() - Date.parse(covers.since))
    for await (const lines of payloads ? api.batches('payloads.context', { since: age, recorded: true }, signal) : [])
      yield packBatch({ type: 'context', lines })
    for await (const lines of summaryOf(api, state, range, signal)) yield packBatch({ type: 'summary', lines })
    yield packBlock(textOf([{ type: 'attached', node: status.name }]))
    let block = new EventBlock()
    for await (const lines of api.batches('trace', range, signal)) {
      for (const each of lines) {
        const line =
          each.type === 'node-lost'
            ? gapOf(each.node, each.type, Date.parse(covers.since), Date.parse(covers.until))
            : each
        if (!('time' in line)) continue
        if (line.type === 'gap') coverage.add(line)
        if (line.type === 'message') messages++
        if (block.isFullBefore(line)) {
          yield block.pack()
          block = new EventBlock()
        }
        block.add(line.type === 'message' && !payloads ? withoutPayload(line) : line)
      }
      show(`Packed ${plural(messages, 'message')}`)
    }
    signal.throwIfAborted()
    yield block.pack()
  }

  const bytes = await replaceFile(file, async (handle) => {
    await withProgress((show) => writeFile(handle, blocks(show)))
    return (await handle.stat()).size
  })
  const counts = { messages, sessions: state.sessions.length, findings: state.report.findings.length }
  return { file, bytes, ...covers, payloads, ...counts, gaps: coverage.list(), missing: state.missing }
}

async function startOf(api: ApiClient, signal: AbortSignal): Promise<string | undefined> {
  for await (const line of api.stream('trace.summary', {}, signal)) if ('time' in line) return line.time
  return undefined
}

/** Of a cluster: the summaries of its running nodes, merged by time. */
async function* summaryOf(
  api: ApiClient,
  { cluster, status }: SavedState,
  range: { since?: string; until: string },
  signal: AbortSignal,
): AsyncGenerator<SummaryLine[]> {
  const answering = cluster?.nodes.filter(
    ({ name, state }) => state === 'running' && !status.unanswered?.includes(name),
  )
  const clients = answering && api.source === undefined ? answering.map(({ name }) => api.at(name)) : [api]
  const streams = clients.map((client) => client.stream('trace.summary', range, signal))
  const heads = await Promise.all(streams.map(async (stream) => (await stream.next()).value))
  const batch: SummaryLine[] = []
  while (heads.some(Boolean)) {
    const at = heads.reduce((first, head, index) => (head && !(heads[first]?.time <= head.time) ? index : first), 0)
    if (batch.push(heads[at]) >= BATCH_LINES) yield batch.splice(0)
    heads[at] = (await streams[at].next()).value
  }
  yield batch
}
