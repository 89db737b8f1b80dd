import { Args } from '@oclif/core'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { renderSession } from '../../src/ui/views/session.js'

export default class SessionsShow extends BrokerCommand {
  static override summary = 'Show one session, and whether it keeps messages while its client is away'
  static override examples = [
    '<%= config.bin %> <%= command.id %> dashboard',
    '<%= config.bin %> <%= command.id %> dashboard --json',
  ]
  static override args = { id: Args.string({ description: 'The client id', required: true, ignoreStdin: true }) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(SessionsShow)
    const api = await this.connect(flags)
    this.report(flags, await api.call('sessions.show', { clientId: args.id }), renderSession)
  }
}
