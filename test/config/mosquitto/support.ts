import { spawnSync } from 'node:child_process'
import { pbkdf2Sync } from 'node:crypto'
import { existsSync, readdirSync } from 'node:fs'
import { userInfo } from 'node:os'
import { join } from 'node:path'
import { load } from 'js-yaml'
import { expect } from 'vitest'
import { createAccess } from '../../../src/auth/rules.js'
import { importMosquitto } from '../../../src/config/mosquitto/import.js'
import { startProgram } from '../../support/cli.js'
import { eventually, startHub } from '../../support/hub.js'
import { configOf, findings, writeFiles } from '../support.js'

const SALT = Buffer.from('twelve bytes')

/** How the dynamic security plugin stores the password `NAME-pw`. */
export const hashPartsOf = (name) => ({
  iterations: 101,
  salt: SALT.toString('base64'),
  password: pbkdf2Sync(`${name}-pw`, SALT, 101, 64, 'sha512').toString('base64'),
})

/** A password file in which each user's password is `NAME-pw`. */
export const passwordsOf = (...names) =>
  names.map((name) => `${name}:$7$${Object.values(hashPartsOf(name)).join('$')}\n`).join('')

export const as = (username) => ({ username, password: Buffer.from(`${username}-pw`) })

/** Without it, a Mosquitto that is started by root cannot read the test's files. */
export const AS_THIS_USER = `user ${userInfo().username}`

export const mosquittoVersion = () =>
  /version (\S+)/.exec(spawnSync('mosquitto', ['-h'], { encoding: 'utf8' }).stdout)[1]

/** One of Mosquitto's own plugins, from MOSQUITTO_PLUGINS or where Debian puts it. */
export function pluginPath(name) {
  const folders = [
    process.env.MOSQUITTO_PLUGINS ?? [],
    readdirSync('/usr/lib').map((one) => join('/usr/lib', one)),
  ].flat()
  const path = folders.map((folder) => join(folder, `mosquitto_${name}.so`)).find(existsSync)
  if (!path) throw new Error(`Set MOSQUITTO_PLUGINS to the folder of mosquitto_${name}.so`)
  return path
}

/** Imports these files' `mosquitto.conf`. `report` is the findings, one a line. */
export function importFiles(files, version) {
  const path = writeFiles(files)
  const imported = importMosquitto(path('mosquitto.conf'), version)
  const config = configOf(imported.text)
  const report = imported.findings.map(({ severity, message, fix = '' }) => `${severity}: ${message} ${fix}`).join('\n')
  const urls = config.listen.map(({ url }) => url)
  return { ...imported, path, config, report, urls, input: load(imported.text), access: createAccess(config) }
}

export async function runMosquitto(path) {
  const run = startProgram('mosquitto', ['-c', path('mosquitto.conf')], { cwd: path() })
  await eventually(() => expect(run.output.stderr).toMatch(/version \S+ running/))
  return async () => {
    run.child.kill()
    await run.done
  }
}

/** hubctl on what the import makes of that `mosquitto.conf`, which must draw no warning from `validate-config`. */
export async function runImported(path) {
  const imported = importMosquitto(path('mosquitto.conf'), mosquittoVersion())
  expect(findings(imported.text)).toEqual([])
  return { ...imported, ...(await startHub(load(imported.text))) }
}
