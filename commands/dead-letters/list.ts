import { Flags } from '@oclif/core'
import { ListCommand } from '../../src/ui/command/list-command.js'
import { otherRecipients } from '../../src/ui/tasks/dead-letter-recipients.js'
import { clientFlag, DEAD_LETTER_COLUMNS, describeGroup } from '../../src/ui/views/dead-letters.js'

const TABLE_ROWS = 100
const MAX_GROUPS_SHOWN = 20

export default class DeadLettersList extends ListCommand {
  static override summary = 'List the acknowledged messages that could not be delivered, and why'
  static override description =
    'It covers the whole cluster. Long payloads are cut: `dead-letters export` has them whole.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --client gateway-7 --json',
  ]
  static override flags = {
    client: clientFlag,
    limit: Flags.integer({
      min: 1,
      helpValue: 'N',
      summary: `Only the first N (default: ${TABLE_ROWS}; with --json, all)`,
    }),
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(DeadLettersList)
    const { client, json, limit = json ? undefined : TABLE_ROWS } = flags
    const api = await this.connect(flags)
    await this.printRows(
      { json },
      api.batches('dead-letters.list', { client, limit }),
      DEAD_LETTER_COLUMNS,
      'dead letters',
    )
    const others = await otherRecipients(api, client)
    if (others) this.printStatus(others)
    if (json) return
    const { groups } = await api.call('dead-letters.summary', { client })
    for (const group of groups.slice(0, MAX_GROUPS_SHOWN)) this.printStatus(describeGroup(group))
    if (groups.length > MAX_GROUPS_SHOWN) this.printStatus(`… and ${groups.length - MAX_GROUPS_SHOWN} more groups`)
    if (groups.reduce((total, { count }) => total + count, 0) > Number(limit))
      this.printStatus(`Only the first ${limit} are shown. See --client, --limit and --json.`)
  }
}
