import { Flags } from '@oclif/core'
import type { BrokerChoice } from '../api/discovery.js'
import type { InputOf, LineOf, StreamName } from '../api/operations.js'
import { BrokerCommand } from './broker-command.js'
import { jsonLine } from './command.js'
import { type Column, renderTable } from './table.js'

interface ListFlags extends BrokerChoice {
  json?: boolean
  search?: string
  reverse?: boolean
  limit?: number
}

/** `sorts` are those of the operation, the default first. */
export const listFlags = <const Sort extends string>(sorts: readonly Sort[]) => ({
  search: Flags.string({ helpValue: 'TEXT', summary: 'Only those with this in a name, in any letter case' }),
  sort: Flags.option({
    options: sorts,
    helpValue: 'KEY',
    summary: `The order (default: ${sorts[0]}); numbers go from the highest down`,
  })(),
  reverse: Flags.boolean({ summary: 'Turn the order round' }),
  limit: Flags.integer({ min: 1, helpValue: 'N', summary: 'Only the first so many' }),
})

/** The base of a command that prints one of the broker's lists, as a table or as a JSON array. */
export abstract class ListCommand extends BrokerCommand {
  protected async list<Name extends StreamName>(
    flags: ListFlags,
    name: Name,
    filters: InputOf<Name>,
    columns: Column<LineOf<Name>>[],
    things: string,
  ): Promise<void> {
    const { search, reverse, limit } = flags
    const api = await this.connect(flags)
    const input = { ...filters, search, reverse, limit }
    if (flags.json) return this.printArray(api.batches(name, input))
    const rows = await api.all(name, input)
    if (rows.length > 0) this.print(renderTable(rows, columns))
    else this.tell(`No ${things} found.`)
  }

  private async printArray(batches: AsyncIterable<unknown[]>): Promise<void> {
    let before = '['
    for await (const rows of batches) {
      await this.write(before + jsonLine(rows).slice(1, -1))
      before = ','
    }
    this.print(before === '[' ? '[]' : ']')
  }
}
