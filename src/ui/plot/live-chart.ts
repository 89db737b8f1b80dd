import { Screen } from '../top/screen.js'
import type { PlotOutput } from './plot-output.js'

const DRAW_MS = 250

/** Keeps the chart on the terminal's alternate screen, until the returned function is called. */
export function showLive(output: PlotOutput): () => void {
  const screen = new Screen(process.stdout)
  const draw = (): void => void screen.write(output.chart(screen.columns, screen.rows, true).join('\n'))
  const timer = setInterval(draw, DRAW_MS)
  screen.on('resized', draw)
  draw()
  return () => {
    clearInterval(timer)
    screen.restore()
  }
}
