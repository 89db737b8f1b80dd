import { spawn } from 'node:child_process'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { ROOT, requireFreshBuild } from './build.js'

export { ROOT }

/** A folder that is removed when the test ends. */
export function tempFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'hubctl-'))
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }))
  return folder
}

/** Starts a program that is killed when the test ends. If it runs built code, the build must be fresh. */
export function startProgram(program, args, { input, env, cwd } = {}) {
  if (args.some((arg) => /bin\/run\.js|\bdist\//.test(arg))) requireFreshBuild()
  const child = spawn(program, args, { cwd, env: { ...process.env, NO_COLOR: '1', ...env } })
  const output = { stdout: '', stderr: '' }
  for (const stream of ['stdout', 'stderr']) {
    child[stream].setEncoding('utf8').on('data', (text) => {
      output[stream] += text
    })
  }
  child.stdin.on('error', () => {}).end(input)
  const done = new Promise((resolve) => child.on('close', (code, signal) => resolve({ code, signal, ...output })))
  onTestFinished(async () => {
    child.kill('SIGKILL')
    await done
  })
  return { child, output, done }
}

/** `launcher` is a command that runs it, such as `['prlimit', '--nofile=256']`. */
export function startHubctl(args, { launcher = [], ...options } = {}) {
  const [program, ...rest] = [...launcher, process.execPath, join(ROOT, 'bin/run.js'), ...args]
  return startProgram(program, rest, options)
}

/** Runs the built command to its end: `{ code, stdout, stderr }`. */
export const hubctl = (args, options) => startHubctl(args, options).done
