const REDRAW_MS = 100

/** Runs long work, and shows its progress on one line of the terminal. The line is erased at the end. */
export async function withProgress<Result>(work: (show: (text: string) => void) => Promise<Result>): Promise<Result> {
  const { stderr } = process
  let drawnAt = performance.now()
  let drawn = false
  try {
    return await work((text) => {
      if (!stderr.isTTY || performance.now() - drawnAt < REDRAW_MS) return
      stderr.write(`\r${text}\x1b[K`)
      drawnAt = performance.now()
      drawn = true
    })
  } finally {
    if (drawn) stderr.write('\r\x1b[K')
  }
}
