import { expect, onTestFinished } from 'vitest'
import { apiOf } from '../../support/api.js'
import { startHubctl } from '../../support/cli.js'
import { eventually } from '../../support/hub.js'

export const PRINCIPALS = [
  {
    username: 'sensor',
    password: 's3cret',
    permissions: [
      { action: 'pub', permit: ['plant/%c/#'] },
      { action: 'sub', permit: ['cmd/%c/#'] },
    ],
  },
  {
    username: 'dash',
    password: 's3cret',
    permissions: [
      { action: 'pub', permit: ['#'] },
      { action: 'sub', permit: ['#'], deny: ['plant/+/keys'] },
    ],
  },
]
export const login = (username, clientId, more = {}) => ({ username, password: 's3cret', clientId, ...more })
export const route = (source, target, more = {}) => ({ source: { topic: source }, target: { topic: target, ...more } })

/** A trace over the control socket. `until(type, count)` waits for that many lines of a type, and returns them. */
export async function startTrace(running, options = {}) {
  const stop = new AbortController()
  const lines = []
  const reading = (async () => {
    for await (const line of apiOf(running).stream('trace', options, stop.signal)) lines.push(line)
  })()
  const end = () => {
    stop.abort()
    return reading
  }
  onTestFinished(end)
  const of = (type) => lines.filter((line) => line.type === type)
  const until = (type, count = 1) =>
    eventually(() => {
      expect(of(type).length).toBeGreaterThanOrEqual(count)
      return of(type)
    })
  await until(options.since === undefined ? 'attached' : 'live')
  return { lines, of, until, end }
}

/** `hubctl trace`, once it is attached. */
export async function startTraceCommand(args) {
  const run = startHubctl(['trace', ...args])
  await eventually(() => expect(run.output.stderr + run.output.stdout).toMatch(/Tracing|"attached"/))
  return run
}
