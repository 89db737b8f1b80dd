import { type LineSink, sendEach } from '../../pacing/line-sink.js'
import { Slices } from '../../pacing/slices.js'
import type { ContextLine } from '../../payload/decoder.js'
import { type EventSource, rangeOf } from '../source/event-source.js'
import { follow as followSource } from '../trace/follow.js'
import { asksAboutPast, type TraceLine, type TraceOptions } from '../trace/lines.js'
import { concerns, contextLines, type PayloadContext } from './payload-context.js'

const MAX_WAITING_BYTES = 32 * 2 ** 20

type Sink = LineSink<TraceLine>
type Follow = (options: TraceOptions, sink: Sink) => Promise<void>

/** Answers a trace's `context` option: sends what decoding needs before the trace, and each new birth during it. */
export async function withContext(
  context: PayloadContext,
  options: TraceOptions,
  sink: LineSink<ContextLine>,
  follow: () => Promise<void>,
): Promise<void> {
  if (!options.context) return follow()
  const { filters } = options
  const since = asksAboutPast(options) ? rangeOf(options).since : Date.now()
  const stop = context.births.added.on((line) => {
    // A reader this far behind is skipping messages too, and is told so.
    if (concerns(line, filters) && sink.waiting < MAX_WAITING_BYTES) sink.write(line)
  })
  try {
    await sendEach(await contextLines(context, filters, since), (line) => line, sink, new Slices(sink.signal))
    await follow()
  } finally {
    stop()
  }
}

/** Answers a trace's `where` and `decoded` options. The trace command leaves them out, and decodes in its process. */
export async function withDecoding(
  { plugins }: PayloadContext,
  options: TraceOptions,
  sink: Sink,
  follow: Follow,
): Promise<void> {
  const { where, decoded, maxRate } = options
  if (where === undefined && !decoded) return follow(options, sink)
  const { optionsForSource, PayloadStage } = await import('./payload-stage.js')
  const { DecodingSink } = await import('./decoding-sink.js')
  const decoding = new DecodingSink(sink, new PayloadStage(options, { plugins }), maxRate)
  await follow({ ...optionsForSource(options), maxRate: where === undefined ? maxRate : undefined }, decoding)
  await decoding.drained()
}

/** A source's trace, with every option answered. */
export const followDecoded = (
  source: EventSource,
  context: PayloadContext,
  options: TraceOptions,
  sink: Sink,
): Promise<void> =>
  withDecoding(context, options, sink, (options, sink) =>
    withContext(context, options, sink, () =>
      followSource(
        source,
        { ...options, formats: context.rules().map(({ topic, format }) => ({ topic, format })) },
        sink,
      ),
    ),
  )
