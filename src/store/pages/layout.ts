// The structures of LMDB's data format 2, as its mdb.c declares them. Each parser returns undefined for bytes that LMDB
// cannot have written, and validates every field that LMDB itself would follow.
import { PAGE_SIZE } from './page-file.js'

/** Page numbers, counts and transaction ids are as wide as a pointer. */
export const WORD = process.arch === 'arm' || process.arch === 'ia32' ? 4 : 8
export const PAGE_HEADER = 2 * WORD + 8
export const META_PAGES = 2

const MAGIC = 0xbeefc0de
const DATA_VERSION = 2
const TREE_SIZE = 8 + 5 * WORD
const MAX_DEPTH = 32
const NODE_HEADER = 8
const PageKind = { branch: 1, leaf: 2, overflow: 4, meta: 8 }
const NodeFlag = { none: 0, overflow: 1, tree: 2 }
const TreeFlag = { integerKeys: 0x8, noSubdir: 0x4000 }

export const readWord = (bytes: Buffer, at: number): number =>
  WORD === 4 ? bytes.readInt32LE(at) : bytes.readUInt32LE(at) + bytes.readInt32LE(at + 4) * 2 ** 32

/** The transaction that wrote a page. */
export const writerOf = (page: Buffer): number => readWord(page, WORD)

export interface Tree {
  /** 0 for an empty tree. */
  depth: number
  root: number
  entries: number
  pages: number
}

export interface Meta {
  txn: number
  lastPage: number
  /** Lists of the pages that each transaction freed. */
  free: Tree
  /** The tables, by name. */
  catalog: Tree
}

export interface KeyFormat {
  size: number
  read(page: Buffer, at: number): number
}

/** One key of a page, and where its value is. */
export interface PageEntry {
  key: number
  /** In a branch page, the child's page number. In a leaf, the length of the value. */
  size: number
  page: Buffer
  at: number
  /** The consecutive pages that hold a large value. */
  overflow: { first: number; count: number } | undefined
}

function parseTree(bytes: Buffer, at: number, flags = 0): Tree | undefined {
  const field = (index: number): number => readWord(bytes, at + 8 + index * WORD)
  const depth = bytes.readUInt16LE(at + 6)
  const tree = { depth, root: field(4), entries: field(3), pages: field(0) + field(1) + field(2) }
  const empty = tree.root === -1
  const valid = bytes.readUInt16LE(at + 4) === flags && depth < MAX_DEPTH && empty === (depth === 0)
  return valid && empty === (tree.entries === 0) ? tree : undefined
}

function isPage(page: Buffer, number: number, kind: number, txn: number): boolean {
  const writer = writerOf(page)
  return readWord(page, 0) === number && writer >= 0 && writer <= txn && page.readUInt16LE(PAGE_HEADER - 6) === kind
}

export function parseMeta(page: Buffer, number: number): Meta | undefined {
  const trees = PAGE_HEADER + 8 + 2 * WORD
  const free = parseTree(page, trees, TreeFlag.integerKeys | TreeFlag.noSubdir)
  const catalog = parseTree(page, trees + TREE_SIZE)
  const lastPage = readWord(page, trees + 2 * TREE_SIZE)
  const txn = readWord(page, trees + 2 * TREE_SIZE + WORD)
  const valid =
    isPage(page, number, PageKind.meta, 0) &&
    page.readUInt32LE(PAGE_HEADER) === MAGIC &&
    page.readUInt32LE(PAGE_HEADER + 4) === DATA_VERSION &&
    page.readUInt32LE(trees) === PAGE_SIZE &&
    lastPage >= META_PAGES - 1 &&
    (txn === 0 || txn % META_PAGES === number)
  return valid && free && catalog ? { txn, lastPage, free, catalog } : undefined
}

/** The offsets of a page's nodes, if they fill its used part exactly. */
function findNodes(page: Buffer, leaf: boolean): number[] | undefined {
  const pointersEnd = PAGE_HEADER + page.readUInt16LE(PAGE_HEADER - 4)
  const nodesStart = PAGE_HEADER + page.readUInt16LE(PAGE_HEADER - 2)
  if (pointersEnd === PAGE_HEADER || pointersEnd > nodesStart || nodesStart > PAGE_SIZE || pointersEnd & 1) return
  const nodes: number[] = []
  let used = 0
  for (let pointer = PAGE_HEADER; pointer < pointersEnd; pointer += 2) {
    const node = PAGE_HEADER + page.readUInt16LE(pointer)
    if (node < nodesStart || node + NODE_HEADER > PAGE_SIZE || node & 1) return
    let size = NODE_HEADER + page.readUInt16LE(node + 6)
    if (leaf) size += page.readUInt16LE(node + 4) === NodeFlag.overflow ? 3 * WORD : page.readUInt32LE(node)
    if (node + size > PAGE_SIZE) return
    used += size + (size & 1)
    nodes.push(node)
  }
  return used === PAGE_SIZE - nodesStart ? nodes : undefined
}

/** What a page's parent says about it: its number, its kind, and that its keys have `from <= key < to`. */
export interface PageBounds {
  number: number
  leaf: boolean
  from: number
  to: number
}

export function parseEntries(page: Buffer, bounds: PageBounds, keys: KeyFormat, txn: number): PageEntry[] | undefined {
  const { leaf } = bounds
  const nodes = isPage(page, bounds.number, leaf ? PageKind.leaf : PageKind.branch, txn) && findNodes(page, leaf)
  if (!nodes) return
  const entries: PageEntry[] = []
  let lowest = bounds.from
  for (const node of nodes) {
    const keySize = page.readUInt16LE(node + 6)
    // A branch's first key is implied.
    const implied = !leaf && entries.length === 0
    if (keySize !== keys.size && !(implied && keySize === 0)) return
    const key = implied ? bounds.from : keys.read(page, node + NODE_HEADER)
    if (key < lowest || key >= bounds.to) return
    lowest = implied ? key : key + 1
    const at = node + NODE_HEADER + keySize
    const entry: PageEntry = { key, size: page.readUInt32LE(node), page, at, overflow: undefined }
    const flags = page.readUInt16LE(node + 4)
    if (leaf && flags === NodeFlag.overflow) {
      entry.overflow = { first: readWord(page, at), count: readWord(page, at + 2 * WORD) }
      if (entry.overflow.count * PAGE_SIZE < PAGE_HEADER + entry.size) return
    } else if (flags !== NodeFlag.none) return
    entries.push(entry)
  }
  return entries
}

export const startsOverflow = (page: Buffer, first: number, count: number, txn: number): boolean =>
  isPage(page, first, PageKind.overflow, txn) && page.readUInt32LE(PAGE_HEADER - 4) === count

/** Every commit rewrites the catalog, and our few tables fit in one page of it. */
export function parseCatalog(page: Buffer, { catalog, txn }: Meta): Map<string, Tree> | undefined {
  const nodes = isPage(page, catalog.root, PageKind.leaf, txn) && writerOf(page) === txn && findNodes(page, true)
  if (!nodes || catalog.depth !== 1 || catalog.entries !== nodes.length) return
  const trees = new Map<string, Tree>()
  let previous = ''
  for (const node of nodes) {
    if (page.readUInt16LE(node + 4) !== NodeFlag.tree || page.readUInt32LE(node) !== TREE_SIZE) return
    const at = node + NODE_HEADER + page.readUInt16LE(node + 6)
    const name = page.toString('latin1', node + NODE_HEADER, at)
    const tree = parseTree(page, at)
    if (!tree || name <= previous || !name.endsWith('\0')) return
    trees.set(name.slice(0, -1), tree)
    previous = name
  }
  return trees
}

/**
 * Parses a free list: a count, then that many words. Each is a page number, the negated length of a run whose first
 * page follows, or 0 for a gap.
 */
export function parseFreeRuns(list: Buffer): [first: number, count: number][] | undefined {
  if (list.length < WORD) return
  const end = (readWord(list, 0) + 1) * WORD
  if (end < WORD || end > list.length) return
  const runs: [number, number][] = []
  for (let at = WORD; at < end; at += WORD) {
    const word = readWord(list, at)
    if (word > 0) runs.push([word, 1])
    if (word >= 0) continue
    at += WORD
    if (at + WORD > list.length) return
    runs.push([readWord(list, at), -word])
  }
  return runs
}
