import { TABLES } from '../broker/ports/store.js'
import { damageFix, reportDamage } from './faults.js'
import { nodeStores } from './node-folder.js'
import { StructureCheck } from './pages/structure.js'
import { withReadOnlyStore } from './read-only.js'
import { readContents } from './redo/recovery.js'
import { ScanCounter, type Summary } from './scan-counter.js'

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
  return withReadOnlyStore(dir, async (file, folder) => {
    const counter = new ScanCounter()
    let known = {}
    try {
      const contents = await readContents(folder, file, counter.onDamage)
      const { format, snapshot } = contents
      known = { format, usedBytes: snapshot.usedBytes }
      await new StructureCheck(snapshot, counter.onDamage).run()
      for (const table of TABLES) {
        for await (const rows of contents.rows(table)) counter.count(table, rows)
      }
    } catch (error) {
      reportDamage(error, counter.onDamage)
    }
    const summary = counter.summary()
    const ok = summary.problemCount === 0
    const fix = ok ? undefined : damageFix(file.path)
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
