import { Flags } from '@oclif/core'
import { NoAnswer } from '../../src/api/protocol.js'
import { UserError } from '../../src/text/user-error.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { confirm } from '../../src/ui/command/confirm.js'
import { plural } from '../../src/ui/layout/format.js'
import { otherRecipients } from '../../src/ui/tasks/dead-letter-recipients.js'
import { clientFlag } from '../../src/ui/views/dead-letters.js'

export default class DeadLettersDelete extends BrokerCommand {
  static override summary = 'Delete dead letters for good'
  static override description =
    'Without --client it deletes them all, and the records of losses too. It asks first, so a script needs --yes.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> --client gateway-7',
    '<%= config.bin %> <%= command.id %> --losses',
  ]
  static override flags = {
    client: clientFlag,
    losses: Flags.boolean({ summary: 'Only the records of losses, which clears their alarm', exclusive: ['client'] }),
    yes: Flags.boolean({ char: 'y', summary: 'Do not ask' }),
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(DeadLettersDelete)
    const { client, losses } = flags
    const api = await this.connect(flags)
    const others = await otherRecipients(api, client)
    if (others) throw new UserError(others)
    if (!flags.yes && !losses) {
      const { groups } = await api.call('dead-letters.summary', { client })
      const count = groups.reduce((total, group) => total + group.count, 0)
      // It asks even at 0, because the count leaves out loss records and dead letters that are moving between nodes.
      await confirm(`Delete ${plural(count, 'dead letter')}?`, 'Nothing was deleted')
    }
    const { unanswered = [], moving, ...result } = await api.call('dead-letters.delete', { client, losses })
    const letters = losses ? [] : [plural(result.deleted, 'dead letter')]
    const records = losses || result.losses > 0 ? [plural(result.losses, 'loss record')] : []
    this.report(flags, result, () => `Deleted ${[...letters, ...records].join(' and ')}`)
    if (unanswered.length > 0) throw new NoAnswer(unanswered)
    if (moving > 0) throw new UserError('Some dead letters were moving between nodes, and stay', 'Run this again.')
  }
}
