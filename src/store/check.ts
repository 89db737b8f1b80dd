import { TABLES } from '../broker/ports/store.js'
import { reportDamage, wayOutOfDamage } from './faults.js'
import { nodeStores } from './node-folder.js'
import { FORMAT_VERSION } from './rows.js'
import { Snapshot } from './snapshot.js'
import { StructureCheck } from './structure.js'
import { type Summary, Tally } from './tally.js'
import { visit } from './visit.js'

export interface CheckReport extends Summary {
  file: string
  ok: boolean
  /** Unset, like `usedBytes`, if damage prevents reading it. */
  format?: number
  fileBytes: number
  usedBytes?: number
  fix?: string
}

/** Reads every page and row of the store in a data folder, and changes nothing. */
export function checkStore(dir: string): Promise<CheckReport> {
  return visit(dir, async (file) => {
    const tally = new Tally()
    let known = {}
    try {
      const snapshot = await Snapshot.take(file, tally.onDamage)
      await snapshot.checkFormat()
      known = { format: FORMAT_VERSION, usedBytes: snapshot.usedBytes }
      await new StructureCheck(snapshot, tally.onDamage).run()
      for (const table of TABLES) {
        for await (const rows of snapshot.rows(table, { onDamage: tally.onDamage })) tally.count(table, rows)
      }
    } catch (error) {
      reportDamage(error, tally.onDamage)
    }
    const summary = tally.summary()
    const ok = summary.problemCount === 0
    const fix = ok ? undefined : wayOutOfDamage(file.path)
    return { file: file.path, ok, fileBytes: file.stat().size, ...known, ...summary, fix }
  })
}

/** Checks the local copies that a cluster node keeps. A copy that the node removes meanwhile is skipped. */
export async function checkNodeStores(dir: string): Promise<CheckReport[]> {
  const reports: CheckReport[] = []
  for (const copy of nodeStores(dir)) {
    try {
      reports.push(await checkStore(copy))
    } catch (error) {
      if (nodeStores(dir).includes(copy)) throw error
    }
  }
  return reports
}
