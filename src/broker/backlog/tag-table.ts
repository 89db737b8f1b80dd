import { COST, textBytes } from '../memory-budget.js'
import type { Tag } from '../subscription.js'

const costOf = ({ identifiers, group }: Tag): number => COST.tag + 12 * identifiers.length + textBytes(group)

/** Counts the memory of the tags that slots hold. A tag may serve many slots, and outlive its subscription. */
export class TagTable {
  private readonly uses = new Map<Tag, number>()
  /** While the store is read: equal tags are one object again, as they were when they were saved. */
  private restored = new Map<string, Tag>()

  constructor(private readonly count: (bytes: number) => void) {}

  hold(tag: Tag): void {
    const uses = this.uses.get(tag) ?? 0
    if (uses === 0) this.count(costOf(tag))
    this.uses.set(tag, uses + 1)
  }

  release(tag: Tag): void {
    const uses = (this.uses.get(tag) as number) - 1
    if (uses > 0) return void this.uses.set(tag, uses)
    this.uses.delete(tag)
    this.count(-costOf(tag))
  }

  intern(tag: Tag): Tag {
    const text = JSON.stringify(tag)
    const known = this.restored.get(text)
    if (known === undefined) this.restored.set(text, tag)
    return known ?? tag
  }

  endRestore(): void {
    this.restored = new Map()
  }
}
