const REDRAW_MS = 100

/** One line of the terminal that is drawn again and again. */
export class ProgressLine {
  private drawnAt = performance.now()
  private drawn = false

  show(text: string): void {
    if (!process.stderr.isTTY || performance.now() - this.drawnAt < REDRAW_MS) return
    process.stderr.write(`\r${text}\x1b[K`)
    this.drawnAt = performance.now()
    this.drawn = true
  }

  erase(): void {
    if (this.drawn) process.stderr.write('\r\x1b[K')
    this.drawn = false
  }
}

/** Runs long work, and shows its progress on one line of the terminal. The line is erased at the end. */
export async function withProgress<Result>(work: (show: (text: string) => void) => Promise<Result>): Promise<Result> {
  const line = new ProgressLine()
  try {
    return await work((text) => line.show(text))
  } finally {
    line.erase()
  }
}
