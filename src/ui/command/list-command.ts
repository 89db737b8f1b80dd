import { Flags } from '@oclif/core'
import type { BrokerChoice } from '../../api/client/discovery.js'
import type { InputOf, StreamLineOf, StreamName } from '../../api/client/operation-types.js'
import { ApiError, NO_ANSWER } from '../../api/protocol.js'
import { type Column, renderTable } from '../layout/table.js'
import { withNode } from '../views/cluster.js'
import { BrokerCommand } from './broker-command.js'
import { jsonLine } from './command.js'

interface ListFlags extends BrokerChoice {
  json?: boolean
  search?: string
  reverse?: boolean
  limit?: number
  cluster?: boolean
}

/** `sorts` are the operation's sort keys, the default first. */
export const listFlags = <const Sort extends string>(sorts: readonly Sort[]) => ({
  search: Flags.string({ helpValue: 'TEXT', summary: 'Only rows with this text in a name, ignoring case' }),
  sort: Flags.option({
    options: sorts,
    helpValue: 'KEY',
    summary: `The order (default: ${sorts[0]}); numbers go from the highest down`,
  })(),
  reverse: Flags.boolean({ summary: 'Reverse the order' }),
  limit: Flags.integer({ min: 1, helpValue: 'N', summary: 'Only the first N rows' }),
})

/** The base of a command that prints one of the broker's lists, as a table or as a JSON array. */
export abstract class ListCommand extends BrokerCommand {
  protected async list<Name extends StreamName>(
    flags: ListFlags,
    name: Name,
    filters: InputOf<Name>,
    columns: Column<StreamLineOf<Name>>[],
    noun: string,
  ): Promise<void> {
    const { search, reverse, limit, cluster } = flags
    const api = await this.connect(flags)
    await this.printRows(flags, api.batches(name, { ...filters, search, reverse, limit, cluster }), columns, noun)
  }

  protected async printRows<Row>(
    flags: { json?: boolean },
    batches: AsyncIterable<Row[]>,
    columns: Column<Row>[],
    noun: string,
  ): Promise<void> {
    let noAnswer: ApiError | undefined
    // The known rows are printed before the error. With none, only the error is, so that nothing looks complete.
    async function* read(): AsyncGenerator<Row[]> {
      let count = 0
      try {
        for await (const rows of batches) {
          count += rows.length
          yield rows
        }
      } catch (error) {
        if (!(count > 0 && error instanceof ApiError && error.status === NO_ANSWER)) throw error
        noAnswer = error
      }
    }
    if (flags.json) await this.printArray(read())
    else await this.printTable(read(), columns, noun)
    if (noAnswer) throw noAnswer
  }

  private async printTable<Row>(batches: AsyncIterable<Row[]>, columns: Column<Row>[], noun: string): Promise<void> {
    const rows: Row[] = []
    for await (const batch of batches) for (const row of batch) rows.push(row)
    if (rows.length > 0) this.print(renderTable(rows, withNode(rows, columns)))
    else this.printStatus(`No ${noun} found.`)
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
