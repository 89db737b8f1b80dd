import { expect, test } from 'vitest'
import { Mirrors } from '../../src/cluster/forwarding/mirrors.js'

/** How long `flushed` waits for a mirror that no running member has, on a clock that moves only by sleeping. */
async function waitOf(state, outageMs = 0) {
  let now = 0
  const clock = {
    monotonic: () => now,
    async sleep(ms) {
      now += ms
      if (now > 300_000) throw new Error('it waits for ever')
    },
  }
  const cluster = {
    get leased() {
      return now >= outageMs
    },
  }
  const mirrors = new Mirrors({ cluster }, clock, new AbortController().signal, state)
  mirrors.byUid.set('stuck', { pending: 1, settled: 0, link: undefined })
  await mirrors.flushed()
  return Math.round(now / 1000)
}

test('a move waits only so long for a takeover, which may itself be waiting for that move', async () => {
  expect([await waitOf('takenOver'), await waitOf('running')]).toEqual([20, 120])
})

test('an outage of NATS does not count towards that time', async () => {
  expect(await waitOf('takenOver', 100_000)).toBe(120)
})
