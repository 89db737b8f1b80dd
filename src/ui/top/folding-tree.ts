import chalk from 'chalk'
import type { Page } from '../../api/operation.js'
import { formatCount } from '../format.js'
import { Cursor } from './cursor.js'
import type { Binding } from './view.js'

/** So many children of a node are fetched at a time. */
const PAGE = 200
/** Until the user takes over, nodes with no more children than this unfold by themselves. */
const FEW_CHILDREN = 12

export interface TreeNode {
  level: string
  leaf: boolean
}

export interface TreeRow<Node> {
  /** The levels down to the node, or to the parent of those that a gap stands for. The root has none. */
  path: string | undefined
  parent: string | undefined
  /** The lines that join it to its parent. */
  stem: string
  node?: Node
  open?: boolean
  /** In place of a node: children before or after the page that was fetched. */
  gap?: { count: number; before: boolean }
}

export interface ChildQuery {
  parent?: string
  search?: string
  offset: number
  limit: number
}

interface Folder<Node> {
  open: boolean
  offset: number
  search?: string
  page?: Page<Node>
  /** The offset and search that `page` answers. */
  answers?: string
}

const queryOf = ({ offset, search }: Folder<unknown>): string => `${offset} ${search}`

/** The stem of a child, and what goes before the stems of its own children. */
export function stemsOf(indent: string | undefined, last: boolean): [stem: string, below: string] {
  return indent === undefined ? ['', ''] : [`${indent}${last ? '└─' : '├─'}`, `${indent}${last ? '  ' : '│ '}`]
}

/** The stem, the fold mark and the name. */
export function branchText({ stem, node, open }: TreeRow<TreeNode>, name: string): string {
  const mark = node === undefined || node.leaf ? chalk.dim(stem ? '─' : ' ') : open ? '▾' : '▸'
  return `${chalk.dim(stem)}${mark} ${name || chalk.dim('(empty)')}`
}

export function gapText(row: TreeRow<TreeNode>): string {
  return branchText(row, chalk.dim(`… ${formatCount(row.gap?.count ?? 0)} ${row.gap?.before ? 'before' : 'more'}`))
}

/** A tree that lives in the broker. Only the children of open nodes are fetched, and only those in sight are renewed. */
export class FoldingTree<Node extends TreeNode> {
  readonly cursor = new Cursor()
  rows: TreeRow<Node>[] = []
  private readonly folders = new Map<string | undefined, Folder<Node>>([[undefined, { open: true, offset: 0 }]])
  private touched = false

  constructor(private readonly redraw: () => void) {}

  get chosen(): TreeRow<Node> | undefined {
    return this.rows[this.cursor.index]
  }

  get loaded(): boolean {
    return this.folders.get(undefined)?.page !== undefined
  }

  searchIn(path: string | undefined): string {
    return this.folders.get(path)?.search ?? ''
  }

  /** Shows only the children that hold this text. */
  narrow(path: string | undefined, search: string): void {
    this.touched = true
    this.folders.set(path, { ...this.folders.get(path), open: true, offset: 0, search: search || undefined })
  }

  async load(fetch: (query: ChildQuery) => Promise<Page<Node>>, refresh: boolean, height: number): Promise<void> {
    const fill = async (parent: string | undefined, folder: Folder<Node>): Promise<void> => {
      const answers = queryOf(folder)
      const page = await fetch({ parent, search: folder.search, offset: folder.offset, limit: PAGE })
      Object.assign(folder, { page, answers })
      if (page.items.length > 0 || page.offset === 0) return
      folder.offset = 0
      await fill(parent, folder)
    }
    this.cursor.frame(this.rows.length, height)
    const inSight = new Set(this.cursor.inSight(this.rows).flatMap(({ path, parent }) => [path, parent]))
    for (const [path, folder] of [...this.folders]) {
      const due = refresh && (path === undefined || inSight.has(path))
      if (folder.open && (due || folder.answers !== queryOf(folder))) await fill(path, folder)
    }
    this.flatten()
    for (let at = 0; at < Math.min(height, this.rows.length) && !this.touched; at++) {
      const { path, node } = this.rows[at]
      if (!node || node.leaf || path?.startsWith('$') || this.folders.has(path)) continue
      const folder: Folder<Node> = { open: false, offset: 0 }
      this.redraw()
      await fill(path, folder)
      if (this.touched) break
      this.folders.set(path, { ...folder, open: (folder.page?.total ?? 0) <= FEW_CHILDREN })
      this.flatten()
    }
  }

  bindings(): Binding[] {
    const touch = (): void => {
      this.touched = true
    }
    const act = (step: (row: TreeRow<Node>) => void) => (): void => {
      touch()
      if (this.chosen) step(this.chosen)
      this.flatten()
    }
    return [
      this.cursor.binding(touch),
      { keys: ['right', 'l'], hint: ['←→', 'fold'], run: act((row) => this.enter(row)) },
      { keys: ['left', 'h'], run: act((row) => this.leave(row)) },
      { keys: [' '], run: act((row) => (row.open ? this.leave(row) : this.enter(row))) },
    ]
  }

  private enter({ path, node, open, gap }: TreeRow<Node>): void {
    const folder = this.folders.get(path)
    if (gap && folder?.page) {
      folder.offset = Math.max(0, folder.page.offset + (gap.before ? -PAGE : PAGE))
      this.cursor.moveTo(this.rows.findIndex(({ parent }) => parent === path))
    } else if (open) this.cursor.moveTo(this.cursor.index + 1)
    else if (!node?.leaf) this.folders.set(path, { open: true, offset: 0 })
  }

  private leave({ path, parent, open }: TreeRow<Node>): void {
    if (open) {
      for (const other of this.folders.keys())
        if (other === path || other?.startsWith(`${path}/`)) this.folders.delete(other)
    } else if (parent !== undefined) this.cursor.moveTo(this.rows.findIndex((row) => row.node && row.path === parent))
  }

  /** Keeps the cursor on its node, and forgets folders whose nodes have gone. */
  private flatten(): void {
    const { chosen } = this
    const rows: TreeRow<Node>[] = []
    const present = new Set<string | undefined>([undefined])
    const add = (parent: string | undefined, indent: string | undefined): void => {
      const { items = [], offset = 0, total = 0 } = this.folders.get(parent)?.page ?? {}
      const after = total - offset - items.length
      const addGap = (count: number, before: boolean): void => {
        if (count > 0) rows.push({ path: parent, parent, stem: stemsOf(indent, !before)[0], gap: { count, before } })
      }
      addGap(offset, true)
      for (const [at, node] of items.entries()) {
        const path = parent === undefined ? node.level : `${parent}/${node.level}`
        const [stem, below] = stemsOf(indent, at === items.length - 1 && after <= 0)
        const open = !node.leaf && this.folders.get(path)?.open
        present.add(path)
        rows.push({ path, parent, stem, node, open })
        if (open) add(path, below)
      }
      addGap(after, false)
    }
    add(undefined, undefined)
    for (const path of this.folders.keys()) if (!present.has(path)) this.folders.delete(path)
    this.rows = rows
    const same = rows.findIndex((row) => row.path === chosen?.path && row.gap?.before === chosen?.gap?.before)
    if (same >= 0 && this.touched) this.cursor.index = same
  }
}
