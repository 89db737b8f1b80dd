export type Paint = (text: string) => string

const BRAILLE = 0x2800
/** A Braille character is two dots wide and four high. These are their bits, by column and then row. */
const DOT_BITS = [
  [0x01, 0x02, 0x04, 0x40],
  [0x08, 0x10, 0x20, 0x80],
]
export const DOTS_ACROSS = 2
export const DOTS_DOWN = 4

interface Cell {
  dots: number
  /** Shown in place of the dots. */
  label?: string
  paint?: Paint
}

/** A grid of characters to draw lines on. Dots are counted from the top left. */
export class Canvas {
  private readonly cells: Cell[][]

  constructor(columns: number, rows: number) {
    this.cells = Array.from({ length: rows }, () => Array.from({ length: columns }, () => ({ dots: 0 })))
  }

  line(x1: number, y1: number, x2: number, y2: number, paint: Paint): void {
    const steps = Math.max(Math.abs(x2 - x1), Math.abs(y2 - y1), 1)
    for (let step = 0; step <= steps; step++) {
      const [x, y] = [Math.round(x1 + ((x2 - x1) * step) / steps), Math.round(y1 + ((y2 - y1) * step) / steps)]
      const cell = this.cellAt(x, y)
      if (cell === undefined) continue
      cell.dots |= DOT_BITS[x % DOTS_ACROSS][y % DOTS_DOWN]
      cell.paint = paint
    }
  }

  /** Goes left until it finds a cell with no label. */
  label(x: number, y: number, label: string, paint: Paint): void {
    const cell = this.cellAt(x, y)
    if (cell?.label) this.label(x - DOTS_ACROSS, y, label, paint)
    else if (cell) Object.assign(cell, { label, paint })
  }

  /** `background` gives each column's character for cells that are empty. */
  rows(background: (column: number) => string): string[] {
    return this.cells.map((row) =>
      row
        .map(
          ({ dots, label, paint }, column) =>
            paint?.(label ?? String.fromCharCode(BRAILLE + dots)) ?? background(column),
        )
        .join(''),
    )
  }

  private cellAt(x: number, y: number): Cell | undefined {
    return this.cells[Math.floor(y / DOTS_DOWN)]?.[Math.floor(x / DOTS_ACROSS)]
  }
}
