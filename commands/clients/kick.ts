import { Args } from '@oclif/core'
import { printable } from '../../src/text/printable.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'

export default class ClientsKick extends BrokerCommand {
  static override summary = 'Disconnect a client'
  static override description = 'Its will is published. To keep it from coming back, use `bans add`.'
  static override examples = ['<%= config.bin %> <%= command.id %> sensor-1']
  static override args = { id: Args.string({ description: 'The client id', required: true, ignoreStdin: true }) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(ClientsKick)
    const api = await this.connect(flags)
    const kicked = await api.call('clients.kick', { clientId: args.id })
    this.report(
      flags,
      kicked,
      ({ sessionKept }) => `Kicked ${printable(args.id)}${sessionKept ? '; its session is kept' : ''}`,
    )
  }
}
