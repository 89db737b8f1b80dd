import { Args, Flags } from '@oclif/core'
import { printable } from '../src/text/printable.js'
import { UserError } from '../src/text/user-error.js'
import { SourceCommand } from '../src/ui/command/source-command.js'
import { timeFlag } from '../src/ui/command/time-flag.js'
import { formatBytes, plural } from '../src/ui/layout/format.js'
import { localTime, zoneOf } from '../src/ui/layout/local-time.js'
import { type BundleResult, writeBundle } from '../src/ui/tasks/bundle.js'
import { coverageNotes } from '../src/ui/trace/coverage-text.js'

export default class Bundle extends SourceCommand {
  static override summary = 'Pack the recording, the state, the findings and the config into one file'
  static override description =
    'trace, plot, doctor and top open the file with --from, on any machine, and replay publishes its messages. Passwords, hashes and tokens are left out. Topics, client ids, user names and addresses are not.'
  static override examples = [
    '<%= config.bin %> bundle incident.bundle --since 02:00',
    '<%= config.bin %> bundle for-support.bundle --no-payloads',
  ]
  static override args = { file: Args.string({ description: 'The file to write', required: true, ignoreStdin: true }) }
  static override flags = {
    since: timeFlag({ summary: 'Only from a duration ago, 03:00 or an ISO time (default: the whole recording)' }),
    'no-payloads': Flags.boolean({ summary: "Leave out messages' payloads and properties" }),
  }

  protected override readsPast(): boolean {
    return true
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Bundle)
    const api = await this.source(flags)
    const interrupt = new AbortController()
    process.once('SIGINT', () => interrupt.abort(new UserError('Interrupted, so nothing was written')))
    const options = { since: flags.since, payloads: !flags['no-payloads'], signal: interrupt.signal }
    this.report(flags, await writeBundle(api, args.file, options), renderResult)
  }
}

function renderResult({
  file,
  bytes,
  since,
  until,
  payloads,
  messages,
  sessions,
  findings,
  gaps,
  missing,
}: BundleResult): string {
  return [
    `Wrote ${printable(file)} (${formatBytes(bytes)}), from ${localTime(since)} to ${localTime(until, since)} ${zoneOf(until)}`,
    `  ${plural(messages, 'message')} ${payloads ? 'with' : 'without'} payloads, ${plural(sessions, 'session')}, ${plural(findings, 'finding')}`,
    ...coverageNotes({ gaps, blindSpots: [] }),
    ...missing.map((why) => `… The state is not whole. ${printable(why)}.`),
  ].join('\n')
}
