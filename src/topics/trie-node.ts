import { NONE, type NodeTable, ROOT } from './node-table.js'
import { splitFilter } from './topic.js'

const GONE = -1

/**
 * One level of the filters in a trie, for code that explores it. It stays safe to use while the trie changes: once its
 * level has been removed, it is a leaf with no value. Each call makes new objects, so compare them by `id`.
 */
export class TrieNode<Value> {
  private readonly serial: number

  /** A `#` has no row of its own, so its `node` is its parent's. */
  constructor(
    private readonly table: NodeTable<Value>,
    private node: number = ROOT,
    readonly parent: TrieNode<Value> | undefined = undefined,
    readonly level = '',
  ) {
    this.serial = table.serial(node)
  }

  get id(): number {
    return 2 * this.serial + (this.isRest ? 1 : 0)
  }

  get value(): Value | undefined {
    const node = this.locate()
    return node === GONE ? undefined : this.table.values[2 * node + (this.isRest ? 1 : 0)]
  }

  /** Whether the level starts with `$`. */
  get reserved(): boolean {
    return this.level.startsWith('$')
  }

  get leaf(): boolean {
    const node = this.locateAsParent()
    return node === GONE || this.table.isLeaf(node)
  }

  get plus(): TrieNode<Value> | undefined {
    return this.child('+')
  }

  get rest(): TrieNode<Value> | undefined {
    return this.child('#')
  }

  child(level: string): TrieNode<Value> | undefined {
    const { table } = this
    const node = this.locateAsParent()
    if (node === GONE) return undefined
    if (level === '#')
      return table.values[2 * node + 1] === undefined ? undefined : new TrieNode(table, node, this, '#')
    const child = this.childNode(node, level)
    return child === NONE ? undefined : new TrieNode(table, child, this, level)
  }

  /** The literal children, oldest first, then `+` and `#`. Children may be added or removed between steps. */
  *children(): Generator<TrieNode<Value>> {
    const { table } = this
    for (let node = this.firstLiteralAfter(0); node !== NONE; ) {
      const child = new TrieNode(table, node, this, table.level(node))
      const next = table.nextLiteral(node)
      const nextSerial = table.serial(next)
      yield child
      if (child.locate() !== GONE) node = table.nextLiteral(child.node)
      else node = next !== NONE && table.serial(next) === nextSerial ? next : this.firstLiteralAfter(child.serial)
    }
    const { plus } = this
    if (plus) yield plus
    const { rest } = this
    if (rest) yield rest
  }

  private get isRest(): boolean {
    return this.level === '#'
  }

  private childNode(node: number, level: string): number {
    if (level === '+') return this.table.plus(node)
    const split = this.table.firstLiteral(node) === NONE ? undefined : splitFilter(level)
    return split?.levels === 1 ? this.table.literal(node, split, 0) : NONE
  }

  private firstLiteralAfter(serial: number): number {
    const { table } = this
    const node = this.locateAsParent()
    let child = node === GONE ? NONE : table.firstLiteral(node)
    while (child !== NONE && table.serial(child) <= serial) child = table.nextLiteral(child)
    return child
  }

  private locateAsParent(): number {
    return this.isRest ? GONE : this.locate()
  }

  /** Its row in the table, which has to be looked up again if the table has shrunk. */
  private locate(): number {
    const { table } = this
    if (this.node === GONE || table.serial(this.node) === this.serial) return this.node
    const parent = (this.parent as TrieNode<Value>).locate()
    const found = parent === GONE || this.isRest ? parent : this.childNode(parent, this.level)
    this.node = found !== GONE && table.serial(found) === this.serial ? found : GONE
    return this.node
  }
}
