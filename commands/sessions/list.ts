import { Flags } from '@oclif/core'
import { clusterFlag } from '../../src/ui/command/broker-command.js'
import { ListCommand, listFlags } from '../../src/ui/command/list-command.js'
import { SESSION_COLUMNS, SESSION_SORTS } from '../../src/ui/views/sessions.js'

export default class SessionsList extends ListCommand {
  static override summary = 'List the sessions, online or not'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --state offline --sort queued',
  ]
  static override flags = {
    ...listFlags(SESSION_SORTS),
    cluster: clusterFlag,
    user: Flags.string({ helpValue: 'NAME', summary: 'Only those of this user' }),
    state: Flags.option({ options: ['online', 'offline', 'persistent', 'clean'] as const, summary: 'Only these' })(),
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(SessionsList)
    const { sort, user, state } = flags
    await this.list(flags, 'sessions.list', { sort, user, state }, SESSION_COLUMNS, 'sessions')
  }
}
