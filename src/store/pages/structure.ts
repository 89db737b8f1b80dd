import { type OnDamage, reportDamage } from '../faults.js'
import { ROW_KEYS, STORED_TABLES } from '../rows.js'
import { type KeyFormat, type PageEntry, parseFreeRuns, readWord, type Tree, WORD, writerOf } from './layout.js'
import { PAGE_SIZE } from './page-file.js'
import type { Snapshot } from './snapshot.js'

const TXN_KEYS: KeyFormat = { size: WORD, read: readWord }
const FREE_LIST = 'the free list'

/**
 * Checks everything that LMDB follows when it writes: each tree, the first page of each large value, and that no page
 * has two uses. It reads no large value, so it is quick on a long backlog.
 */
export class StructureCheck {
  private readonly claimed: Uint8Array
  private readonly filePages: number

  constructor(
    private readonly snapshot: Snapshot,
    private readonly onDamage: OnDamage,
  ) {
    this.claimed = new Uint8Array(snapshot.meta.lastPage + 1)
    this.filePages = Math.floor(snapshot.file.stat().size / PAGE_SIZE)
  }

  async run(): Promise<void> {
    const { snapshot } = this
    await this.checkNotRolledBack()
    this.claim(snapshot.meta.catalog.root, 1)
    for (const table of STORED_TABLES) await this.checkTree(table, snapshot.tree(table), ROW_KEYS)
    const lists: PageEntry[] = []
    await this.checkTree(FREE_LIST, snapshot.meta.free, TXN_KEYS, lists)
    for (const list of lists) await this.checkFreeList(list).catch((error) => reportDamage(error, this.onDamage))
  }

  /**
   * Damage to the newest header's transaction id can make it look like the older header, which would hide the last
   * commit.
   */
  private async checkNotRolledBack(): Promise<void> {
    const { file, meta, previousMeta } = this.snapshot
    const root = previousMeta?.catalog.root ?? -1
    if (root < 0 || root >= this.filePages) return
    if (writerOf(await file.read(root, PAGE_SIZE)) === meta.txn + 1) this.report('its newest header is unreadable')
  }

  private async checkTree(name: string, tree: Tree, keys: KeyFormat, collected?: PageEntry[]): Promise<void> {
    let whole = true
    let count = 0
    const onDamage: OnDamage = (damage) => {
      whole = false
      this.onDamage(damage)
    }
    const onPage = (page: number): void => this.claim(page, 1)
    for await (const entries of this.snapshot.entries(name, tree, keys, { onDamage, onPage })) {
      count += entries.length
      collected?.push(...entries)
      for (const entry of entries) {
        if (!entry.overflow) continue
        try {
          await this.snapshot.readValue(name, entry, 0)
          this.claim(entry.overflow.first, entry.overflow.count)
          if (entry.overflow.first + entry.overflow.count > this.filePages) {
            throw this.snapshot.file.cutShort(this.filePages)
          }
        } catch (error) {
          reportDamage(error, this.onDamage)
        }
      }
    }
    if (whole && count !== tree.entries) this.report(`${name} should have ${tree.entries} rows, but has ${count}`)
  }

  private async checkFreeList(list: PageEntry): Promise<void> {
    const { snapshot } = this
    const runs = parseFreeRuns(await snapshot.readValue(FREE_LIST, list, list.size))
    if (list.key < 1 || list.key > snapshot.meta.txn || !runs?.every((run) => snapshot.holds(...run))) {
      throw snapshot.file.damage(`${FREE_LIST} is unreadable`)
    }
    for (const run of runs) this.claim(...run)
  }

  private claim(first: number, count: number): void {
    for (let page = first; page < first + count; page++) {
      if (this.claimed[page]) {
        this.report(`page ${page} is listed twice`)
        return
      }
      this.claimed[page] = 1
    }
  }

  private report(detail: string): void {
    this.onDamage(this.snapshot.file.damage(detail))
  }
}
