import { eachLeaf } from './fields.js'
import type { Value } from './value.js'

/** A longer list is compared as a whole. */
const MAX_ITEMS = 100

/** A field that was added has no `before`, and one that was removed no `after`. */
export interface Difference {
  path: string
  before?: Value
  after?: Value
}

export function differences(before: Value, after: Value): Difference[] {
  const old = new Map<string, Value>()
  const found: Difference[] = []
  eachLeaf(before, (path, leaf) => old.set(path, leaf), MAX_ITEMS)
  const compare = (path: string, leaf: Value): void => {
    if (JSON.stringify(old.get(path)) !== JSON.stringify(leaf)) found.push({ path, before: old.get(path), after: leaf })
    old.delete(path)
  }
  eachLeaf(after, compare, MAX_ITEMS)
  return [...found, ...Array.from(old, ([path, leaf]) => ({ path, before: leaf }))]
}
