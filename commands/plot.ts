import { Args, Flags } from '@oclif/core'
import { timeOf } from '../src/config/formats/times.js'
import { optionsForSource, PayloadStage } from '../src/observe/payloads/payload-stage.js'
import { PointPicker } from '../src/observe/plot/points.js'
import { isRecorded } from '../src/observe/source/event-source.js'
import { asksAboutPast, type TraceOptions } from '../src/observe/trace/lines.js'
import { TraceSelector } from '../src/observe/trace/selector.js'
import { LONGEST_TIMER_MS } from '../src/pacing/within.js'
import { UserError } from '../src/text/user-error.js'
import { durationFlag } from '../src/ui/command/duration-flag.js'
import { decodeFlags, decoderOptions } from '../src/ui/command/payload-flags.js'
import { SourceCommand } from '../src/ui/command/source-command.js'
import { timeFlag, untilFlag, withEnd } from '../src/ui/command/time-flag.js'
import { urlFlags } from '../src/ui/command/url-flags.js'
import { checkUsage } from '../src/ui/command/usage.js'
import { plural } from '../src/ui/layout/format.js'
import { showLive } from '../src/ui/plot/live-chart.js'
import { PlotOutput } from '../src/ui/plot/plot-output.js'
import { coverageNotes } from '../src/ui/trace/coverage-text.js'
import { SearchNotes } from '../src/ui/trace/search-notes.js'

export default class Plot extends SourceCommand {
  static override summary = 'Chart values over time, live or from the recording'
  static override description =
    "With no field it takes the payload's number, or its numeric fields. It marks the senders' disconnects and the recording's gaps. With --since and no terminal, the chart ends now. Exits 1 if it found no value."
  static override examples = [
    "<%= config.bin %> plot 'plant/+/temp'",
    '<%= config.bin %> plot boiler/state temp pressure --since 03:00 --until 06:00',
    "<%= config.bin %> plot 'spBv1.0/Plant/+/Line1/#' 'Motor Current'",
    '<%= config.bin %> plot air/kitchen pm2.5 --since 1d --until now --csv > air.csv',
  ]
  static override strict = false
  static override args = {
    filter: Args.string({ description: 'A topic filter', required: true, ignoreStdin: true }),
    field: Args.string({ description: 'Fields, or Sparkplug metrics', ignoreStdin: true }),
  }
  static override flags = {
    since: timeFlag({ summary: 'Start from the recording: a duration ago, 03:00 or an ISO time' }),
    until: untilFlag,
    client: Flags.string({ helpValue: 'ID', summary: 'Only what this client sends or is sent' }),
    where: Flags.string({ helpValue: 'EXPR', summary: "Only payloads for which this holds, such as 'temp > 30'" }),
    count: Flags.integer({ min: 1, helpValue: 'N', summary: 'Stop after this many points' }),
    timeout: durationFlag({ summary: 'Stop after this long; exit 1 if --count was not reached' }),
    csv: Flags.boolean({ summary: 'Print a row for each point, for a spreadsheet', exclusive: ['json'] }),
    ...decodeFlags,
    ...urlFlags,
  }

  async run(): Promise<void> {
    const { argv, flags: given } = await this.parse(Plot)
    const flags = withEnd(given)
    const [filter, ...fields] = argv as string[]
    const { client, where, since, count, timeout } = flags
    const format = flags.json ? 'json' : flags.csv ? 'csv' : 'chart'
    const { isTTY, columns, rows } = process.stdout
    const until =
      flags.until ?? (format === 'chart' && !isTTY && since !== undefined && !timeout && !count ? 0 : undefined)
    const options: TraceOptions = { filters: [filter], client, where, since, until, connections: true }
    checkUsage(() => [new TraceSelector(options), new PayloadStage(options)])
    const api = await this.source(flags, { filters: [filter] })
    this.noteUntraced(api)
    const isLive = until === undefined && !isRecorded(api.source)
    const stage = new PayloadStage(options, await decoderOptions(flags, api))
    const [from, to] = [since, until].map((time) => (time === undefined ? undefined : timeOf(time, Date.now())))
    const title = [filter, ...fields].join('  ')
    const output = new PlotOutput(new PointPicker(filter, fields), {
      title,
      format,
      range: { since: from, until: to },
      count,
    })
    const hide = isLive && isTTY && format === 'chart' ? showLive(output) : undefined
    const search = { notes: () => new Map([...output.picker.notes(), ...(stage.filter?.search.notes() ?? [])]) }
    const startNotes = (): SearchNotes => new SearchNotes(search, (text) => this.printStatus(text))
    const notes = hide ? undefined : startNotes()
    const stop = new AbortController()
    process.once('SIGINT', () => stop.abort())
    try {
      await this.write(output.header)
      for await (const batch of api.batches('trace', optionsForSource(options), stop.signal)) {
        if (isLive && batch.some(({ type }) => type === (asksAboutPast(options) ? 'live' : 'attached'))) {
          output.goLive()
          if (!hide) this.printStatus(output.liveNote)
          if (timeout !== undefined)
            setTimeout(() => stop.abort('timeout'), Math.min(timeout, LONGEST_TIMER_MS)).unref()
        }
        await this.write(output.take(await stage.take(batch)))
        if (output.done) break
      }
    } finally {
      // The chart stays on the screen, also if the broker has gone.
      hide?.()
      if (format === 'chart' && output.plot.series.size > 0)
        this.print(output.chart(columns || 80, (rows || 24) - 3).join('\n'))
    }
    for (const note of coverageNotes({ gaps: output.plot.gaps, blindSpots: [] })) this.printStatus(note)
    ;(notes ?? startNotes()).finish()
    if (count !== undefined && !output.done && stop.signal.reason === 'timeout')
      throw new UserError(`The time ran out after ${output.points} of ${count}`)
    if (output.points === 0)
      throw new UserError(`Found no value to plot in ${plural(output.messages, 'message')} on ${filter}`)
  }
}
