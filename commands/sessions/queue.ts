import { Args, Flags } from '@oclif/core'
import type { ApiClient } from '../../src/api/client/client.js'
import type { QueuedRow } from '../../src/api/operations/sessions/queue.js'
import type { Decodable } from '../../src/payload/content.js'
import { printable } from '../../src/text/printable.js'
import { confirm } from '../../src/ui/command/confirm.js'
import { ListCommand } from '../../src/ui/command/list-command.js'
import { brokerDecoder, decodeFlags } from '../../src/ui/command/payload-flags.js'
import { plural } from '../../src/ui/layout/format.js'
import { QUEUE_COLUMNS } from '../../src/ui/views/session-queue.js'

const TABLE_ROWS = 100

const hasContent = (row: QueuedRow): row is QueuedRow & Decodable => row.size !== undefined

export default class SessionsQueue extends ListCommand {
  static override summary = "List a session's in-flight and waiting messages, or purge them"
  static override description =
    'They are in the order that the client gets them. A purge leaves what is in flight, and any QoS 2 exchange that has begun.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> dashboard',
    "<%= config.bin %> <%= command.id %> dashboard 'plant/+/alarm' --full --json",
    "<%= config.bin %> <%= command.id %> dashboard 'camera/#' --purge",
  ]
  static override args = {
    id: Args.string({ description: 'The client id', required: true, ignoreStdin: true }),
    filter: Args.string({ description: 'Only messages whose topic this filter matches', ignoreStdin: true }),
  }
  static override flags = {
    limit: Flags.integer({
      min: 1,
      helpValue: 'N',
      summary: `Only the first N (default: ${TABLE_ROWS}; with --json, all)`,
    }),
    full: Flags.boolean({ summary: 'With whole payloads, also those over 4 KiB' }),
    purge: Flags.boolean({ summary: 'Delete them, after asking', exclusive: ['limit', 'full'] }),
    yes: Flags.boolean({ char: 'y', summary: 'Do not ask', dependsOn: ['purge'] }),
    ...decodeFlags,
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(SessionsQueue)
    const api = await this.connect(flags)
    const which = { clientId: args.id, filter: args.filter }
    if (flags.purge) return this.purge(api, which, flags)
    const { json, full: whole, limit = json ? undefined : TABLE_ROWS } = flags
    const decoder = await brokerDecoder(api, flags, {
      filters: args.filter ? [args.filter] : undefined,
      since: Date.now(),
    })
    let more = false
    // One more than the limit is asked for, to tell whether the list is whole.
    async function* upToLimit() {
      let left = limit ?? Infinity
      for await (const rows of api.batches('sessions.queue', { ...which, whole, limit: limit && limit + 1 })) {
        more = rows.length > left
        await decoder.decodeAll(rows.filter(hasContent))
        if (left > 0) yield rows.slice(0, left)
        left -= rows.length
      }
    }
    const columns = QUEUE_COLUMNS.map((column) => ({ ...column, cut: column.cut && !whole }))
    await this.printRows(flags, upToLimit(), columns, 'waiting or in-flight messages')
    if (more) this.printStatus(`Only the first ${limit} are shown. See --limit and --json.`)
  }

  private async purge(
    api: ApiClient,
    which: { clientId: string; filter?: string },
    flags: { yes?: boolean; json?: boolean },
  ): Promise<void> {
    const whose = (count: number): string => `${plural(count, 'waiting message')} of ${printable(which.clientId)}`
    let result = await api.call('sessions.purge', { ...which, dryRun: !flags.yes })
    if (!flags.yes && result.purged > 0) {
      await confirm(`Delete ${whose(result.purged)}?`, 'Nothing was deleted')
      result = await api.call('sessions.purge', which)
    }
    this.report(flags, result, ({ purged }) => `Deleted ${whose(purged)}`)
    if (result.kept > 0) this.printStatus(`Kept ${plural(result.kept, 'message')} whose delivery has begun.`)
  }
}
