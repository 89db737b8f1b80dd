import { Args, Flags } from '@oclif/core'
import { chalkStderr } from 'chalk'
import { optionsForSource, PayloadStage } from '../src/observe/payloads/payload-stage.js'
import { isRecorded } from '../src/observe/source/event-source.js'
import { asksAboutPast, type TraceOptions } from '../src/observe/trace/lines.js'
import { TraceSelector } from '../src/observe/trace/selector.js'
import { LONGEST_TIMER_MS } from '../src/pacing/within.js'
import { printable } from '../src/text/printable.js'
import { UserError } from '../src/text/user-error.js'
import { durationFlag } from '../src/ui/command/duration-flag.js'
import { decodeFlags, decoderOptions } from '../src/ui/command/payload-flags.js'
import { SourceCommand } from '../src/ui/command/source-command.js'
import { timeFlag, untilFlag, withEnd } from '../src/ui/command/time-flag.js'
import { urlFlags } from '../src/ui/command/url-flags.js'
import { checkUsage } from '../src/ui/command/usage.js'
import { SearchNotes } from '../src/ui/trace/search-notes.js'
import { SearchProgress } from '../src/ui/trace/search-progress.js'
import { TracePrinter } from '../src/ui/trace/trace-printer.js'

export default class Trace extends SourceCommand {
  static override summary = 'Show what happens to each message, live or from the recording'
  static override description =
    "Each message is a tree: its sender, the permit that decided, each route's copy, and the outcome for each recipient. A message is shown if any of its hops matches a filter. A trace is not a subscriber, and skips events rather than slowing the broker. In a cluster it follows messages across all nodes."
  static override examples = [
    "<%= config.bin %> trace 'plant/#'",
    '<%= config.bin %> trace --problems --since 10m',
    '<%= config.bin %> trace pump/7/setpoint --since 02:00 --until 04:00',
    "<%= config.bin %> trace 'plant/#' --url mqtts://broker.example.org -u ops",
    '<%= config.bin %> trace --client sensor-1 --packets',
    "<%= config.bin %> trace 'plant/+/state' --where 'temp > 30'",
    "<%= config.bin %> trace 'plant/#' --json --timeout 1m > recording.jsonl",
  ]
  static override strict = false
  static override args = {
    filter: Args.string({ description: "Topic filters; with none, all but the broker's own $SYS", ignoreStdin: true }),
  }
  static override flags = {
    client: Flags.string({ helpValue: 'ID', summary: 'Only what this client sends or is sent' }),
    user: Flags.string({ helpValue: 'NAME', summary: 'Only what this user sends or is sent' }),
    problems: Flags.boolean({ summary: 'Only what is refused, dropped, unmatched or disconnected' }),
    packets: Flags.boolean({ summary: 'Also every packet, both ways, with credentials hidden' }),
    where: Flags.string({ helpValue: 'EXPR', summary: "Only payloads for which this holds, such as 'temp > 30'" }),
    since: timeFlag({ summary: 'Start from the recording: a duration ago, 03:00 or an ISO time' }),
    until: untilFlag,
    count: Flags.integer({
      min: 1,
      helpValue: 'N',
      summary: 'Stop after this many messages (or problems, or packets)',
    }),
    timeout: durationFlag({ summary: 'Stop after this long; exit 1 if --count was not reached' }),
    full: Flags.boolean({ summary: 'Show whole payloads' }),
    csv: Flags.boolean({ summary: 'Print a row for each event, for a spreadsheet', exclusive: ['json'] }),
    ...decodeFlags,
    ...urlFlags,
  }

  async run(): Promise<void> {
    const { argv, flags: given } = await this.parse(Trace)
    const flags = withEnd(given)
    const { client, user, problems, packets, where, since, until, count, timeout } = flags
    const options: TraceOptions = { filters: argv as string[], client, user, problems, packets, where, since, until }
    checkUsage(() => [new TraceSelector(options), new PayloadStage(options)])
    const api = await this.source(flags, { filters: argv as string[] })
    this.noteUntraced(api)
    const decoding = await decoderOptions(flags, api)
    const stage = new PayloadStage(options, decoding)
    const notes = new SearchNotes(stage.filter?.search, (text) => this.printStatus(text))
    const printer = new TracePrinter(flags)
    const endsByItself = isRecorded(api.source)
    const progress = new SearchProgress()
    const stop = new AbortController()
    process.once('SIGINT', () => stop.abort())
    const question = { ...optionsForSource(options, decoding.forced), progress: progress.shown }
    for await (const batch of api.batches('trace', question, stop.signal)) {
      const lines = await stage.take(batch)
      const [first] = lines
      if (first?.type === 'attached' && !flags.json) {
        const where = endsByItself ? `in ${api.source?.of}` : `on ${first.nodes?.join(', ') ?? first.node}`
        const end = endsByItself || until !== undefined ? '' : ' Ctrl-C stops.'
        this.printStatus(chalkStderr.dim(printable(`Tracing ${[...argv, where].join(' ')}.${end}`)))
      }
      if (timeout !== undefined && lines.some(({ type }) => type === (asksAboutPast(options) ? 'live' : 'attached'))) {
        setTimeout(() => stop.abort('timeout'), Math.min(timeout, LONGEST_TIMER_MS)).unref()
      }
      await this.write(printer.take(progress.take(lines)))
      if (printer.done) return
    }
    progress.erase()
    notes.finish()
    if (count !== undefined && stop.signal.reason === 'timeout') {
      throw new UserError(`The time ran out after ${printer.shown} of ${count}`)
    }
  }
}
