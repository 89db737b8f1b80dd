import { render } from 'ink'
import { App } from './app.js'
import type { Link } from './link.js'
import { Screen } from './screen.js'
import { Shell } from './shell.js'

/** `disconnect` comes when the `serve --ui` that started this process has gone. */
const ENDINGS = ['SIGINT', 'SIGTERM', 'SIGHUP', 'disconnect']

/** Takes the terminal until the user quits, and gives it back as it was. */
export async function runShell(link: Link, quitting?: string): Promise<void> {
  const screen = new Screen(process.stdout)
  const shell: Shell = new Shell(link, screen, () => ink.rerender(<App shell={shell} />), quitting)
  const end = (): void => shell.end()
  for (const ending of ENDINGS) process.on(ending, end)
  // To a broker that shares the terminal, a hang-up means reload, so it must not pass for quitting.
  process.once('SIGHUP', () => {
    process.exitCode = 1
  })
  screen.on('resized', () => shell.update())
  // With `debug`, Ink hands over each frame whole and at once.
  const stdout = screen as unknown as NodeJS.WriteStream
  const ink = render(<App shell={shell} />, { stdout, debug: true, exitOnCtrlC: false, patchConsole: false })
  try {
    await Promise.race([shell.ended, ink.waitUntilExit()])
  } finally {
    end()
    screen.restore()
    ink.unmount()
    for (const ending of ENDINGS) process.off(ending, end)
  }
}
