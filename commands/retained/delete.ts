import { Args, Flags } from '@oclif/core'
import type { ResultOf } from '../../src/api/client/operation-types.js'
import { UserError } from '../../src/text/user-error.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { confirm } from '../../src/ui/command/confirm.js'
import { plural } from '../../src/ui/layout/format.js'
import { renderTable } from '../../src/ui/layout/table.js'
import { RETAINED_COLUMNS, renderDeletionPreview } from '../../src/ui/views/messages.js'

export default class RetainedDelete extends BrokerCommand {
  static override summary = 'Delete the retained messages that a filter matches'
  static override description =
    'With a wildcard it lists the matches and asks first. Subscribers are sent nothing. It exits 1 if nothing matches.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> cmnd/relay',
    "<%= config.bin %> <%= command.id %> 'cmnd/#' --dry-run",
    "<%= config.bin %> <%= command.id %> 'cmnd/#' --yes",
  ]
  static override args = {
    filter: Args.string({ description: 'A topic or a filter', required: true, ignoreStdin: true }),
  }
  static override flags = {
    yes: Flags.boolean({ char: 'y', summary: 'Do not ask' }),
    'dry-run': Flags.boolean({ summary: 'Only list what would be deleted' }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(RetainedDelete)
    const api = await this.connect(flags)
    const { filter } = args
    let upTo: string | undefined
    if (flags['dry-run'] || (/[+#]/.test(filter) && !flags.yes)) {
      const matches = await api.all('retained.list', { filter })
      if (matches.length === 0) return this.finish(flags, filter, { deleted: 0, spared: 0 })
      if (flags['dry-run']) {
        this.report(flags, matches, () => renderTable(matches, RETAINED_COLUMNS))
        return this.printStatus(`${plural(matches.length, 'retained message')} would be deleted.`)
      }
      this.printStatus(renderDeletionPreview(matches))
      await confirm(`Delete ${plural(matches.length, 'retained message')}?`, 'Nothing was deleted')
      // Messages retained while the user reads the list were not on it, so they are kept.
      upTo = String(matches.reduce((newest, { id }) => Math.max(newest, Number(id)), 0))
    }
    this.finish(flags, filter, await api.call('retained.delete', { filter, upTo }))
  }

  private finish(
    flags: { json?: boolean; 'dry-run'?: boolean },
    filter: string,
    result: ResultOf<'retained.delete'>,
  ): void {
    if (flags.json) this.printJson(flags['dry-run'] ? [] : result)
    else if (result.deleted > 0) this.print(`Deleted ${plural(result.deleted, 'retained message')}`)
    if (result.spared > 0) this.printStatus(`Kept ${plural(result.spared, 'message')} written after the list was made.`)
    else if (result.deleted === 0) throw new UserError(`No retained message matches ${filter}`)
  }
}
