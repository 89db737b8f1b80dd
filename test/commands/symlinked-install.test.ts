import { execFileSync } from 'node:child_process'
import { closeSync, cpSync, mkdirSync, openSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { hubctl, ROOT, startProgram, tempFolder } from '../support/cli.js'
import { eventually } from '../support/hub.js'

/** As pnpm lays it out: a dependency finds its own only from its real path. */
function installWithLinks(folder) {
  for (const name of ['bin', 'dist', 'package.json', 'oclif.manifest.json']) {
    cpSync(join(ROOT, name), join(folder, name), { recursive: true })
  }
  for (const name of Object.keys(JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8')).dependencies)) {
    const link = join(folder, 'node_modules', name)
    mkdirSync(dirname(link), { recursive: true })
    symlinkSync(realpathSync(join(ROOT, 'node_modules', name)), link)
  }
}

test('a broker that logs to a pipe still loads modules through symlinks', async () => {
  const cwd = tempFolder()
  installWithLinks(cwd)
  execFileSync('mkfifo', ['log'], { cwd })
  const reader = openSync(join(cwd, 'log'), 'r+')
  onTestFinished(() => closeSync(reader))
  writeFileSync(join(cwd, 'hubctl.yml'), "{listen: ['tcp://127.0.0.1:0'], storage: {dir: data}, logger: {path: log}}")
  const { output } = startProgram(process.execPath, ['bin/run.js', 'serve'], { cwd })
  await eventually(() => expect(output.stderr).toContain('listening'))
  expect((await hubctl(['reload'])).code).toBe(0)
  expect((await hubctl(['metrics', '--prometheus'])).stdout).toContain('hubctl_clients 0')
})
