import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { dump } from 'js-yaml'
import { expect, test } from 'vitest'
import { startHubctl, tempFolder } from '../support/cli.js'
import { eventually } from '../support/hub.js'

/** A broker whose plugin sends it the signal in the middle of its start, and then waits for `wait`. */
function signalledDuringStart(signal, wait = 'undefined') {
  const folder = tempFolder()
  const plugin = `export default async () => { process.kill(process.pid, '${signal}'); await ${wait} }`
  writeFileSync(join(folder, 'plugin.mjs'), plugin)
  const config = { listen: ['tcp://127.0.0.1:0'], storage: { dir: 'data' }, plugins: [{ module: './plugin.mjs' }] }
  writeFileSync(join(folder, 'hubctl.yml'), dump(config))
  return startHubctl(['serve'], { cwd: folder })
}

test('SIGHUP during the start reloads once the broker runs', async () => {
  const { output, child } = signalledDuringStart('SIGHUP')
  await eventually(() => expect(output.stdout + output.stderr).toContain('config reloaded'))
  expect(child.exitCode).toBeNull()
})

test.each(['SIGINT', 'SIGTERM'])('%s during the start ends the broker without a failure', async (signal) => {
  expect(await signalledDuringStart(signal).done).toMatchObject({ code: 0, signal: null })
})

test('SIGTERM ends a start that would never finish', async () => {
  const { done } = signalledDuringStart('SIGTERM', 'new Promise(() => setInterval(() => {}, 1000))')
  expect(await done).toMatchObject({ code: 0, signal: null })
})
