import { render } from 'ink-testing-library'
import { expect, onTestFinished } from 'vitest'
import { App } from '../../../src/ui/top/app.js'
import { BrokerConnection } from '../../../src/ui/top/broker-connection.js'
import { Shell } from '../../../src/ui/top/shell.js'
import { plain } from '../../../src/ui/top/widgets/text.js'
import { apiOf } from '../../support/api.js'
import { eventually } from '../../support/hub.js'

const [UP, RIGHT, LEFT, END] = [...'ACDF'].map((letter) => `\u001b[${letter}`)
const HOME = '\u001b[H'
export const KEY = { HOME, UP, RIGHT, LEFT, END, ESCAPE: '\u001b', ENTER: '\r' }

/** `top` on a hub or an observer's server in this process. `sees` waits for a frame with all the given texts, and returns it. */
export async function openTop(started, { columns = 80, rows = 24, find = undefined } = {}) {
  const shell = new Shell(await BrokerConnection.open(started.client ?? apiOf(started), find), { columns, rows }, () =>
    ink.rerender(<App shell={shell} />),
  )
  const ink = render(<App shell={shell} />)
  onTestFinished(async () => {
    shell.end()
    ink.unmount()
    await shell.ended
  })
  const frame = () => plain(ink.lastFrame())
  await eventually(() => expect(ink.stdin.listenerCount('readable')).toBe(1))
  return {
    frames: ink.frames,
    press(...keys) {
      for (const key of keys) ink.stdin.write(key)
    },
    sees: (...texts) =>
      eventually(() => {
        for (const text of texts) expect(frame()).toMatch(text)
        return frame()
      }),
    loses: (text) => eventually(() => expect(frame()).not.toMatch(text)),
  }
}
