import { type DecoderOptions, PayloadDecoder } from '../../payload/decoder.js'
import type { FormatChoice } from '../../payload/rules.js'
import type { MessageLine, TraceLine, TraceOptions } from '../trace/lines.js'
import { PayloadFilter } from './payload-filter.js'

/** Follows any source of trace lines: decodes their payloads, applies `where`, and takes out the context lines. */
export class PayloadStage {
  readonly decoder: PayloadDecoder
  readonly filter: PayloadFilter | undefined

  /** Throws a UserError for a bad condition. */
  constructor(trace: TraceOptions, options?: DecoderOptions) {
    this.decoder = new PayloadDecoder(options)
    this.filter = trace.where === undefined ? undefined : new PayloadFilter(trace.where, trace)
  }

  /** Call it for one batch at a time. */
  async take(lines: TraceLine[]): Promise<TraceLine[]> {
    const { decoder, filter } = this
    const kept: TraceLine[] = []
    const messages: MessageLine[] = []
    for (const line of lines) {
      if (line.type === 'formats' || line.type === 'sparkplug') decoder.learn(line)
      else if (line.type === 'prefiltered') filter?.search.takeLeftOut(line.count)
      else kept.push(line)
      if (line.type === 'message') messages.push(line)
    }
    await decoder.decodeAll(messages)
    return filter ? kept.filter((line) => filter.wants(line)) : kept
  }
}

/** What to ask a source for, so that a stage can answer these options. `forced` is the stage's format for all. */
export const optionsForSource = (
  { where, decoded, ...options }: TraceOptions,
  forced?: FormatChoice,
): TraceOptions => ({
  ...options,
  context: true,
  prefilter: forced ? undefined : where,
})
