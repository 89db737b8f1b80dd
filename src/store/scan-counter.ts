import { type Row, TABLES, type Table } from '../broker/ports/store.js'
import type { OnDamage } from './faults.js'

const MAX_LISTED_PROBLEMS = 20

export interface Summary {
  /** The rows that could be read. */
  tables: Record<Table, { rows: number; bytes: number }>
  /** The first few problems. */
  problems: string[]
  problemCount: number
}

/** Counts what a pass over a store finds. */
export class ScanCounter {
  private readonly tables = Object.fromEntries(
    TABLES.map((table) => [table, { rows: 0, bytes: 0 }]),
  ) as Summary['tables']
  private readonly problems = new Set<string>()

  readonly onDamage: OnDamage = ({ detail }) => {
    this.problems.add(detail)
  }

  count(table: Table, rows: Row[]): void {
    this.tables[table].rows += rows.length
    for (const { value } of rows) this.tables[table].bytes += value.length
  }

  summary(): Summary {
    const problems = [...this.problems]
    return { tables: this.tables, problems: problems.slice(0, MAX_LISTED_PROBLEMS), problemCount: problems.length }
  }
}
