import { Args, Flags } from '@oclif/core'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { decodeFlags, decodeHeld } from '../../src/ui/command/payload-flags.js'
import { payloadText, renderRetained } from '../../src/ui/views/messages.js'

export default class RetainedShow extends BrokerCommand {
  static override summary = 'Show one retained message in full'
  static override examples = [
    '<%= config.bin %> <%= command.id %> cmnd/relay',
    '<%= config.bin %> <%= command.id %> camera/last --raw > last.jpg',
  ]
  static override args = { topic: Args.string({ description: 'The topic', required: true, ignoreStdin: true }) }
  static override flags = {
    raw: Flags.boolean({
      summary: 'Write the payload alone; to a file or pipe, byte for byte',
      exclusive: ['json', 'decode', 'schema'],
    }),
    ...decodeFlags,
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(RetainedShow)
    const api = await this.connect(flags)
    const message = await api.call('retained.show', { topic: args.topic })
    if (!flags.raw) await decodeHeld(api, flags, [message])
    if (flags.raw && !process.stdout.isTTY) await this.write(Buffer.from(message.payload ?? '', message.encoding))
    else this.report(flags, message, flags.raw ? payloadText : renderRetained)
  }
}
