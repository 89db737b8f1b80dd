import { fork } from 'node:child_process'
import type { Hub } from '../../hub.js'
import type { Companion } from '../../signals.js'

/** `top` for `serve --ui`. It has a process of its own, so that drawing never holds up a message. */
export function startServeUi({ api, log }: Pick<Hub, 'api' | 'log'>): Companion | undefined {
  if (api.socketPath === undefined) return undefined
  log.setConsole(false)
  const child = fork(new URL('serve-ui-process.js', import.meta.url), [api.socketPath], { execArgv: [] })
  const exited = new Promise<unknown>((resolve) => {
    child.on('exit', (code, signal) => resolve(code ?? signal)).on('error', ({ message }) => resolve(message))
  }).finally(() => log.setConsole(true))
  let closing = false
  return {
    quit: new Promise((resolve) => {
      void exited.then((why) => {
        if (why === 0) resolve('quit')
        else if (!closing) log.error({ why }, 'the view exited; the broker keeps running')
      })
    }),
    async close() {
      closing = true
      child.kill('SIGTERM')
      await exited
    },
  }
}
