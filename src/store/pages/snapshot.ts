import { REGISTRY_TABLES, type Row } from '../../broker/ports/store.js'
import { UserError } from '../../text/user-error.js'
import { type OnDamage, reportDamage, throwDamage } from '../faults.js'
import { FORMAT_VERSION, LOG_ID_KEY, ROW_KEYS, STORED_TABLES, type StoredTable, unseal } from '../rows.js'
import {
  type KeyFormat,
  META_PAGES,
  type Meta,
  PAGE_HEADER,
  type PageBounds,
  type PageEntry,
  parseCatalog,
  parseEntries,
  parseMeta,
  startsOverflow,
  type Tree,
} from './layout.js'
import { PAGE_SIZE, type PageFile } from './page-file.js'

export const END_OF_KEYS = 2 ** 53
const PAGES_AT_ONCE = 16
const BATCH_BYTES = 512 * 1024
/** Pages that were freed before they were ever written are counted, but lie past the end of the file. */
const MAX_UNWRITTEN_PAGES = 2 ** 22

/** Stands for a table that a store of format 1 lacks. */
const EMPTY_TREE: Tree = { depth: 0, root: 0, entries: 0, pages: 0 }

export interface Walk {
  from?: number
  to?: number
  onDamage?: OnDamage
  onPage?: (page: number) => void
}

/** The valid ones of the file's two headers, newest first. Commits write to them alternately. */
export async function readMetas(file: PageFile, onDamage: OnDamage): Promise<Meta[]> {
  const { size } = file.stat()
  if (size === 0) throw file.damage('it is empty')
  let bytes: Buffer = Buffer.alloc(0)
  // A read during a commit may be torn, so repeat it until two reads agree.
  for (let previous: Buffer | undefined; !previous?.equals(bytes); ) {
    previous = bytes
    bytes = await file.read(0, META_PAGES * PAGE_SIZE)
  }
  const metas = [0, 1]
    .flatMap((number) => parseMeta(bytes.subarray(number * PAGE_SIZE), number) ?? [])
    .filter(({ lastPage }) => lastPage < size / PAGE_SIZE + MAX_UNWRITTEN_PAGES)
    .sort((a, b) => b.txn - a.txn)
  if (metas.length === 0) throw file.damage('it does not start with the header of a store')
  if (metas.length === 1 || metas[0].txn - metas[1].txn > 1)
    onDamage(file.damage('one of its two headers is unreadable'))
  return metas
}

/** The store as one commit left it. LMDB does not overwrite those pages during the next two commits. */
export class Snapshot {
  private formatRows: Promise<Row[]> | undefined

  private constructor(
    readonly file: PageFile,
    readonly meta: Meta,
    readonly previousMeta: Meta | undefined,
    private readonly trees: Map<string, Tree>,
  ) {}

  static async take(file: PageFile, onDamage: OnDamage = throwDamage): Promise<Snapshot> {
    const [meta, previous] = await readMetas(file, onDamage)
    const { root } = meta.catalog
    const trees = root >= META_PAGES && root <= meta.lastPage && parseCatalog(await file.read(root, PAGE_SIZE), meta)
    if (!trees) throw file.damage('its list of tables is unreadable')
    return new Snapshot(file, meta, previous, trees)
  }

  /** What the rows take up. The rest of the file is free for reuse. */
  get usedBytes(): number {
    const trees = [this.meta.free, this.meta.catalog, ...this.trees.values()]
    return trees.reduce((pages, tree) => pages + tree.pages, META_PAGES) * PAGE_SIZE
  }

  tree(table: StoredTable): Tree {
    const tree = this.trees.get(table) ?? (REGISTRY_TABLES.some((name) => name === table) ? EMPTY_TREE : undefined)
    if (!tree) throw this.file.damage(`it has no table '${table}'`)
    return tree
  }

  /** Returns the format version. Refuses a newer one before anything is assumed of its tables. */
  async checkFormat(): Promise<number> {
    const version = Number((await this.formatRow(0))?.toString())
    if (version > FORMAT_VERSION) {
      throw new UserError(
        `The store ${this.file.path} has format ${version}, and this hubctl reads only up to format ${FORMAT_VERSION}`,
        'Upgrade hubctl, or use a backup made by this version.',
      )
    }
    if (!(version >= 1)) throw this.file.damage('it names no format version')
    for (const table of STORED_TABLES) this.tree(table)
    return version
  }

  /** The id of the redo log that continues from this commit, if one does. */
  logId(): Promise<Buffer | undefined> {
    return this.formatRow(LOG_ID_KEY)
  }

  private async formatRow(key: number): Promise<Buffer | undefined> {
    this.formatRows ??= this.rows('format')
      .next()
      .then(({ value }) => value ?? [])
    return (await this.formatRows).find((row) => row.key === key)?.value
  }

  /** Rows whose checksums are right, in batches of bounded size. */
  async *rows(table: StoredTable, walk: Walk = {}): AsyncGenerator<Row[], undefined> {
    let batch: PageEntry[] = []
    let bytes = 0
    for await (const entries of this.entries(table, this.tree(table), ROW_KEYS, walk)) {
      for (const entry of entries) {
        batch.push(entry)
        bytes += entry.overflow ? entry.size : entry.size + 64
        if (bytes < BATCH_BYTES) continue
        yield await this.load(table, batch, walk)
        batch = []
        bytes = 0
      }
    }
    if (batch.length > 0) yield await this.load(table, batch, walk)
  }

  /** The entries of a tree in key order, a leaf at a time. */
  async *entries(name: string, tree: Tree, keys: KeyFormat, walk: Walk): AsyncGenerator<PageEntry[]> {
    const { from = 0, to = END_OF_KEYS, onDamage = throwDamage, onPage } = walk
    if (tree.depth === 0) return
    const root = { number: tree.root, leaf: tree.depth === 1, from: 0, to: END_OF_KEYS }
    const pending = [{ depth: tree.depth, places: [root] }]
    // Read-ahead starts small and grows, because one leaf of large rows may be all that the caller wants.
    let leavesRead = 0
    for (let level = pending.pop(); level; level = pending.pop()) {
      const { depth, places } = level
      const group = places.splice(0, depth === 1 ? Math.min(leavesRead + 1, PAGES_AT_ONCE) : 1)
      if (depth === 1) leavesRead += group.length
      if (places.length > 0) pending.push(level)
      const pages = await this.file.readEach(group.map(({ number }) => (this.holds(number, 1) ? number : 0)))
      for (const [index, bounds] of group.entries()) {
        const page = pages[index]
        const entries = page && parseEntries(page, bounds, keys, this.meta.txn)
        if (!entries) {
          onDamage(
            page
              ? this.file.damage(`page ${bounds.number} of ${name} is unreadable`)
              : this.file.cutShort(bounds.number),
          )
          continue
        }
        onPage?.(bounds.number)
        if (!bounds.leaf) {
          const below = childBounds(bounds, entries, depth === 2).filter((child) => child.to > from && child.from < to)
          pending.push({ depth: depth - 1, places: below })
        } else
          yield bounds.from >= from && bounds.to <= to ? entries : entries.filter(({ key }) => key >= from && key < to)
      }
    }
  }

  /** Whether a run of pages lies within the file as of this commit. */
  holds(first: number, count: number): boolean {
    return first >= META_PAGES && first + count <= this.meta.lastPage + 1
  }

  /** The first `length` bytes of an entry's value. */
  async readValue(name: string, { key, page, at, overflow }: PageEntry, length: number): Promise<Buffer> {
    if (!overflow) return page.subarray(at, at + length)
    const { first, count } = overflow
    const run = this.holds(first, count) && (await this.file.read(first, PAGE_HEADER + length))
    if (!run || !startsOverflow(run, first, count, this.meta.txn)) {
      throw this.file.damage(`row ${key} of ${name} is unreadable`)
    }
    return run.subarray(PAGE_HEADER)
  }

  private async load(table: StoredTable, entries: PageEntry[], { onDamage = throwDamage }: Walk): Promise<Row[]> {
    const large = await Promise.allSettled(
      entries.filter(({ overflow }) => overflow).map((entry) => this.readValue(table, entry, entry.size)),
    )
    const rows: Row[] = []
    for (const { key, page, at, size, overflow } of entries) {
      const read = overflow && large.shift()
      if (read?.status === 'rejected') {
        reportDamage(read.reason, onDamage)
        continue
      }
      const value = read ? unseal(key, read.value, 0, size) : unseal(key, page, at, size)
      if (value) rows.push({ key, value })
      else onDamage(this.file.damage(`row ${key} of ${table} fails its checksum`))
    }
    return rows
  }
}

function childBounds(branch: PageBounds, entries: PageEntry[], leaf: boolean): PageBounds[] {
  return entries.map(({ key, size }, index) => ({
    number: size,
    leaf,
    from: key,
    to: entries[index + 1]?.key ?? branch.to,
  }))
}
