import type { DeliveryOptions } from '../../model/subscription-options.js'
import { COST, textBytes } from '../../runtime/memory-budget.js'

const costOf = ({ identifiers, group }: DeliveryOptions): number =>
  COST.options + 12 * identifiers.length + textBytes(group)

/** Counts the memory of the delivery options that slots hold. One object may serve many slots, and outlive its subscription. */
export class OptionsTable {
  private readonly uses = new Map<DeliveryOptions, number>()
  /** Used during restore, so that equal options share one object again, as they did when they were saved. */
  private restored = new Map<string, DeliveryOptions>()

  constructor(private readonly count: (bytes: number) => void) {}

  hold(options: DeliveryOptions): void {
    const uses = this.uses.get(options) ?? 0
    if (uses === 0) this.count(costOf(options))
    this.uses.set(options, uses + 1)
  }

  release(options: DeliveryOptions): void {
    const uses = (this.uses.get(options) as number) - 1
    if (uses > 0) return void this.uses.set(options, uses)
    this.uses.delete(options)
    this.count(-costOf(options))
  }

  intern(options: DeliveryOptions): DeliveryOptions {
    const text = JSON.stringify(options)
    const known = this.restored.get(text)
    if (known === undefined) this.restored.set(text, options)
    return known ?? options
  }

  endRestore(): void {
    this.restored = new Map()
  }
}
