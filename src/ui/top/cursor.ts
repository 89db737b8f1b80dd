import chalk from 'chalk'
import { formatCount } from '../format.js'
import type { Binding } from './view.js'

/** The chosen row of a list, and the window that keeps it in sight. */
export class Cursor {
  index = 0
  /** The first row in sight. */
  top = 0
  private total = 0
  private height = 1

  /** Call it when the list or its room may have changed. */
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

  inSight<Row>(rows: Row[]): Row[] {
    return rows.slice(this.top, this.top + this.height)
  }

  /** `12/10,000`, if some rows are out of sight. */
  get place(): string {
    return this.total > this.height ? chalk.dim(`${formatCount(this.index + 1)}/${formatCount(this.total)}`) : ''
  }

  binding(moved?: () => void): Binding {
    return movement('move', this.height, (rows) => {
      this.moveTo(this.index + rows)
      moved?.()
    })
  }
}

/** The keys that go up and down. */
export function movement(does: string, page: number, move: (rows: number) => void): Binding {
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
