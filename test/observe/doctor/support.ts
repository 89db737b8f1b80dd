import { expect } from 'vitest'
import { apiOf } from '../../support/api.js'
import { hubctl } from '../../support/cli.js'
import { eventually } from '../../support/hub.js'

export const codesOf = async (running) => (await apiOf(running).call('doctor', {})).map(({ code }) => code)
export const expectHealthy = async (running) => expect(await apiOf(running).call('doctor', {})).toEqual([])

/** Waits for exactly these findings, and for `hubctl doctor` to print each of the words. */
export async function expectFindings(running, codes, words) {
  await eventually(async () => expect(await codesOf(running)).toEqual(codes))
  const { code, stdout } = await hubctl(['doctor'])
  expect(code).toBe(1)
  for (const each of [...codes, ...words]) expect(stdout).toMatch(each)
  return stdout
}

export const printed = async (...args) => (await hubctl(args)).stdout
export const pastOf = (...args) => printed('trace', '--since', '10m', '--timeout', '0', ...args)
