import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { dump } from 'js-yaml'
import { expect } from 'vitest'
import { parseConfig } from '../../../../src/config/load.js'
import { apiOf } from '../../../support/api.js'
import { ROOT } from '../../../support/cli.js'
import { eventually, startHub } from '../../../support/hub.js'
import { attempt } from '../../../support/raw-client.js'

const LONGER_THAN_DOCTOR_LOOKS = 16 * 60_000

const warningsOf = (config) =>
  parseConfig(dump(config, { skipInvalid: true }), 'hubctl.yml').diagnostics.map(
    ({ key, message }) => `${key} ${message}`,
  )

/** A broker, and a device whose settings a cure may change. */
async function startScene({ config = {}, device = {} }) {
  let running = await startHub(config)
  const clients = []
  let finding: { fix: string }
  return {
    ...running,
    device: { ...device },
    /** A client that is gone before the next round. It may have been refused. */
    async connect(options = {}, port = running.port) {
      clients.push(await attempt(port, options))
      return clients.at(-1)
    },
    /** Changes the config as the fix says, which validate-config must not then call pointless. */
    async change(keys) {
      expect(warningsOf(config)).toEqual(expect.arrayContaining(warningsOf({ ...config, ...keys })))
      await running.reload({ ...config, ...keys })
    },
    async restartWith(keys) {
      running = await running.restart({ ...config, ...keys })
      Object.assign(this, running)
    },
    /** Runs the fix's command that begins with these words, as a shell would if it were pasted. */
    async paste(words) {
      const [, line] = finding.fix.match(new RegExp(`\`hubctl (${words}[^\`]*)\``))
      await promisify(execFile)('sh', ['-c', `"$0" "$1" ${line}`, process.execPath, join(ROOT, 'bin/run.js')])
    },
    async nextRound() {
      for (const client of clients.splice(0)) if (!client.ended) await client.disconnect()
      await running.skip(LONGER_THAN_DOCTOR_LOOKS)
    },
    async expectFinding(code, says) {
      finding = await eventually(async () => {
        const found = (await apiOf(running).call('doctor', {})).filter((each) => each.code === code)
        expect(found).toContainEqual(expect.objectContaining({ fix: expect.stringMatching(says) }))
        return found[0]
      })
    },
    // A busy machine may really be slow.
    expectHealthy: () =>
      eventually(async () => {
        const findings = await apiOf(running).call('doctor', {})
        expect(findings.filter(({ evidence }) => !evidence.includes('alarm: event_loop_lag'))).toEqual([])
      }),
  }
}

/**
 * `behave` is what the clients do each round, and `cure` does what the fix `says`. The finding must come back in a round
 * without the cure, or else time alone would pass for one.
 */
export async function expectCure({ code, says, prepare, behave, cure }) {
  const scene = await startScene((await prepare?.()) ?? {})
  for (const round of [1, 2]) {
    if (round > 1) await scene.nextRound()
    await behave(scene, scene.device, round)
    await scene.expectFinding(code, says)
  }
  await cure(scene, scene.device)
  await scene.nextRound()
  await behave(scene, scene.device, 3)
  await scene.expectHealthy()
}

export const given =
  (config, device = {}) =>
  () => ({ config, device })
/** A cure that is a change in the device. */
export const set = (settings) => (_scene, device) => Object.assign(device, settings)
