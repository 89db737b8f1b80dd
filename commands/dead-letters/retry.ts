import { UserError } from '../../src/text/user-error.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { otherRecipients } from '../../src/ui/tasks/dead-letter-recipients.js'
import { clientFlag, renderRetry } from '../../src/ui/views/dead-letters.js'

export default class DeadLettersRetry extends BrokerCommand {
  static override summary = 'Requeue dead letters for the sessions that they were addressed to'
  static override description =
    "They join the session's queue in order, if it has the same user and the current permits allow them. " +
    'A session that has ended is brought back. It exits 1 if any dead letters remain, and says why.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --client gateway-7',
  ]
  static override flags = { client: clientFlag }

  async run(): Promise<void> {
    const { flags } = await this.parse(DeadLettersRetry)
    const api = await this.connect(flags)
    const result = await api.call('dead-letters.retry', { client: flags.client })
    const others = result.clients.length === 0 && (await otherRecipients(api, flags.client))
    if (others) throw new UserError(others)
    this.report(flags, result, renderRetry)
    if (result.kept > 0) process.exitCode = 1
  }
}
