import { Args, Flags } from '@oclif/core'
import { BulkPublisher } from '../src/client/bulk-publisher.js'
import { isRereadable } from '../src/client/json-lines.js'
import { MqttClient } from '../src/client/mqtt-client.js'
import type { Target } from '../src/client/target.js'
import { UserError } from '../src/text/user-error.js'
import { recordingNotes, throwIfRefused } from '../src/ui/client/client-text.js'
import { OPTIONAL, Recording } from '../src/ui/client/recording.js'
import { ClientCommand, clientIdFlag } from '../src/ui/command/client-command.js'
import { withProgress } from '../src/ui/command/progress.js'
import { plural } from '../src/ui/layout/format.js'

export default class Replay extends ClientCommand {
  static override summary = 'Publish recorded messages again, to this broker or any other'
  static override description =
    'Topic, payload, QoS, retain flag and properties are as recorded. A file is checked whole before anything is published.'
  static override examples = [
    '<%= config.bin %> replay recording.jsonl',
    '<%= config.bin %> replay recording.jsonl --speed 10 --url mqtt://127.0.0.1:1884',
    "<%= config.bin %> trace 'plant/#' --json | <%= config.bin %> replay - --speed max --url mqtt://staging",
  ]
  static override args = {
    file: Args.string({
      description: 'From bundle, trace --json or sub --json; - for standard input',
      required: true,
      ignoreStdin: true,
    }),
  }
  static override flags = {
    speed: Flags.string({ helpValue: 'N', default: '1', summary: 'Times the recorded pace, or max for no pauses' }),
    include: Flags.option({ options: OPTIONAL, multiple: true, multipleNonGreedy: true, delimiter: ',' })({
      summary: "Also routes' copies, the broker's own messages, or those that were denied",
    }),
    'dry-run': Flags.boolean({ summary: 'Only check the file' }),
    'client-id': clientIdFlag,
    json: Flags.boolean({ summary: 'Print the counts as JSON' }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Replay)
    const speed =
      flags.speed.toLowerCase() === 'max' ? Number.POSITIVE_INFINITY : Number(flags.speed.replace(/x$/i, ''))
    if (!(speed > 0)) this.error('--speed takes a number above 0, such as 10 or 0.5, or max')
    const recording = new Recording(args.file, flags.include ?? [])
    if (flags['dry-run'] || (await isRereadable(args.file))) await recording.check()
    const target = flags['dry-run'] ? undefined : await this.target(flags)
    const totals = target && (await this.play(recording, speed, target, flags['client-id']))
    const { stats } = recording
    for (const note of recordingNotes(stats, (target?.version ?? 5) === 5)) this.printStatus(note)
    if (stats.messages === 0)
      throw new UserError('It holds no message to publish', 'Record one with `hubctl trace --json`.')
    if (flags.json) this.printJson({ ...stats, ...totals })
    else
      this.print(`${totals ? 'Published' : 'Would publish'} ${plural(totals?.published ?? stats.messages, 'message')}`)
    if (totals) throwIfRefused(totals)
  }

  private async play(
    recording: Recording,
    speed: number,
    target: Target,
    clientId?: string,
  ): Promise<BulkPublisher['totals']> {
    const client = await MqttClient.open(target, { clientId })
    const publisher = new BulkPublisher(client)
    try {
      await withProgress((show) => recording.play(publisher, speed, (sent) => show(`Sent ${plural(sent, 'message')}`)))
      return await publisher.finish()
    } catch (error) {
      await publisher.finish().catch(() => {})
      this.printStatus(`Stopped after ${plural(publisher.totals.published, 'message')}.`)
      throw error
    } finally {
      await client.close()
    }
  }
}
