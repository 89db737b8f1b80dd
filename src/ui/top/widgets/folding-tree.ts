import chalk from 'chalk'
import type { Page } from '../../../api/operation.js'
import { formatCount } from '../../layout/format.js'
import type { KeyBinding } from '../view.js'
import { ListCursor } from './list-cursor.js'

/** How many children of a node are fetched at a time. */
const PAGE_SIZE = 200
/** Until the user presses a key, nodes with at most this many children unfold automatically. */
const FEW_CHILDREN = 12

export interface TreeNode {
  level: string
  leaf: boolean
}

export interface TreeRow<Node> {
  /** The node's path or, for a gap, its parent's. Undefined at the root. */
  path: string | undefined
  parent: string | undefined
  /** The box-drawing characters that join the row to its parent. */
  stem: string
  node?: Node
  open?: boolean
  /** Set instead of `node` for a row that stands for the children before or after the fetched page. */
  gap?: { count: number; before: boolean }
}

export interface ChildQuery {
  parent?: string
  search?: string
  offset: number
  limit: number
}

interface FoldState<Node> {
  open: boolean
  offset: number
  search?: string
  page?: Page<Node>
  /** The offset and search that `page` was fetched for. */
  fetchedFor?: string
}

const queryOf = ({ offset, search }: FoldState<unknown>): string => `${offset} ${search}`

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

/** A tree held by the broker. Only the children of open nodes are fetched, and only visible ones are refreshed. */
export class FoldingTree<Node extends TreeNode> {
  readonly cursor = new ListCursor()
  rows: TreeRow<Node>[] = []
  private readonly states = new Map<string | undefined, FoldState<Node>>([[undefined, { open: true, offset: 0 }]])
  private touched = false

  constructor(private readonly redraw: () => void) {}

  get selected(): TreeRow<Node> | undefined {
    return this.rows[this.cursor.index]
  }

  get loaded(): boolean {
    return this.states.get(undefined)?.page !== undefined
  }

  /** Fetches the top level again from its start, with this search. */
  search(search: string): void {
    this.touched = true
    this.states.set(undefined, { ...this.states.get(undefined), open: true, offset: 0, search })
  }

  async load(fetch: (query: ChildQuery) => Promise<Page<Node>>, refresh: boolean, height: number): Promise<void> {
    const fill = async (parent: string | undefined, state: FoldState<Node>): Promise<void> => {
      const fetchedFor = queryOf(state)
      const page = await fetch({ parent, search: state.search, offset: state.offset, limit: PAGE_SIZE })
      Object.assign(state, { page, fetchedFor })
      if (page.items.length > 0 || page.offset === 0) return
      state.offset = 0
      await fill(parent, state)
    }
    this.cursor.frame(this.rows.length, height)
    const visible = new Set(this.cursor.visible(this.rows).flatMap(({ path, parent }) => [path, parent]))
    for (const [path, state] of [...this.states]) {
      const due = refresh && (path === undefined || visible.has(path))
      if (state.open && (due || state.fetchedFor !== queryOf(state))) await fill(path, state)
    }
    this.flatten()
    for (let at = 0; at < Math.min(height, this.rows.length) && !this.touched; at++) {
      const { path, node } = this.rows[at]
      if (!node || node.leaf || path?.startsWith('$') || this.states.has(path)) continue
      const state: FoldState<Node> = { open: false, offset: 0 }
      this.redraw()
      await fill(path, state)
      if (this.touched) break
      this.states.set(path, { ...state, open: (state.page?.total ?? 0) <= FEW_CHILDREN })
      this.flatten()
    }
  }

  bindings(): KeyBinding[] {
    const touch = (): void => {
      this.touched = true
    }
    const act = (step: (row: TreeRow<Node>) => void) => (): void => {
      touch()
      if (this.selected) step(this.selected)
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
    const state = this.states.get(path)
    if (gap && state?.page) {
      state.offset = Math.max(0, state.page.offset + (gap.before ? -PAGE_SIZE : PAGE_SIZE))
      this.cursor.moveTo(this.rows.findIndex(({ parent }) => parent === path))
    } else if (open) this.cursor.moveTo(this.cursor.index + 1)
    else if (!node?.leaf) this.states.set(path, { open: true, offset: 0 })
  }

  private leave({ path, parent, open }: TreeRow<Node>): void {
    if (open) {
      for (const other of this.states.keys())
        if (other === path || other?.startsWith(`${path}/`)) this.states.delete(other)
    } else if (parent !== undefined) this.cursor.moveTo(this.rows.findIndex((row) => row.node && row.path === parent))
  }

  /** Rebuilds the rows, keeps the cursor on its node, and forgets the state of nodes that no longer exist. */
  private flatten(): void {
    const { selected } = this
    const rows: TreeRow<Node>[] = []
    const present = new Set<string | undefined>([undefined])
    const add = (parent: string | undefined, indent: string | undefined): void => {
      const { items = [], offset = 0, total = 0 } = this.states.get(parent)?.page ?? {}
      const after = total - offset - items.length
      const addGap = (count: number, before: boolean): void => {
        if (count > 0) rows.push({ path: parent, parent, stem: stemsOf(indent, !before)[0], gap: { count, before } })
      }
      addGap(offset, true)
      for (const [at, node] of items.entries()) {
        const path = parent === undefined ? node.level : `${parent}/${node.level}`
        const [stem, below] = stemsOf(indent, at === items.length - 1 && after <= 0)
        const open = !node.leaf && this.states.get(path)?.open
        present.add(path)
        rows.push({ path, parent, stem, node, open })
        if (open) add(path, below)
      }
      addGap(after, false)
    }
    add(undefined, undefined)
    for (const path of this.states.keys()) if (!present.has(path)) this.states.delete(path)
    this.rows = rows
    const same = rows.findIndex((row) => row.path === selected?.path && row.gap?.before === selected?.gap?.before)
    if (same >= 0 && this.touched) this.cursor.index = same
  }
}
