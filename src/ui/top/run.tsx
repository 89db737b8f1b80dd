import { render } from 'ink'
import { App } from './app.js'
import type { BrokerConnection } from './broker-connection.js'
import { Screen } from './screen.js'
import { Shell } from './shell.js'

/** `disconnect` fires when the `serve --ui` that started this process has exited. */
const EXIT_EVENTS = ['SIGINT', 'SIGTERM', 'SIGHUP', 'disconnect']

/** Takes over the terminal until the user quits, then restores it. */
export async function runShell(connection: BrokerConnection, quitting?: string): Promise<void> {
  const screen = new Screen(process.stdout)
  const shell: Shell = new Shell(connection, screen, () => ink.rerender(<App shell={shell} />), quitting)
  const end = (): void => shell.end()
  for (const event of EXIT_EVENTS) process.on(event, end)
  // A broker that shares the terminal reloads on SIGHUP, so this exit must not look as if the user quit.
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
    for (const event of EXIT_EVENTS) process.off(event, end)
  }
}
