import chalk from 'chalk'
import { formatCount } from '../../layout/format.js'
import type { KeyBinding } from '../view.js'

/** The selected row of a list, and the scroll position that keeps it visible. */
export class ListCursor {
  index = 0
  /** The first visible row. */
  top = 0
  private total = 0
  private height = 1

  /** Call this whenever the number of rows or the height may have changed. */
  frame(total: number, height: number): void {
    this.total = total
    this.height = Math.max(1, height)
    this.moveTo(this.index)
  }

  moveTo(index: number): void {
    this.index = Math.max(0, Math.min(index, this.total - 1))
    const top = Math.min(this.top, this.index, this.total - this.height)
    this.top = Math.max(0, top, this.index - this.height + 1)
  }

  /** Stays on its row when others are added before it, or removed. */
  shift(rows: number, total: number): void {
    this.total = total
    this.top += rows
    this.moveTo(this.index + rows)
  }

  visible<Row>(rows: Row[]): Row[] {
    return rows.slice(this.top, this.top + this.height)
  }

  /** Such as `12/10,000`, or empty if all rows are visible. */
  get place(): string {
    return this.total > this.height ? chalk.dim(`${formatCount(this.index + 1)}/${formatCount(this.total)}`) : ''
  }

  binding(moved?: () => void): KeyBinding {
    return movement('move', this.height, (rows) => {
      this.moveTo(this.index + rows)
      moved?.()
    })
  }
}

/** The keys that go up and down. */
export function movement(does: string, page: number, move: (rows: number) => void): KeyBinding {
  const steps: Record<string, number> = {
    up: -1,
    k: -1,
    down: 1,
    j: 1,
    'page-up': -page,
    'page-down': page,
    home: -Infinity,
    g: -Infinity,
    end: Infinity,
    G: Infinity,
  }
  return { keys: Object.keys(steps), hint: ['↑↓', does], run: (key) => move(steps[key]) }
}
