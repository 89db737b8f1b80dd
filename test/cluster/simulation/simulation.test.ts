import { expect, test } from 'vitest'
import { Schedule } from './schedule.js'

const SEED = Number(process.env.SIMULATION_SEED ?? 1)
const RUNS = Number(process.env.SIMULATION_RUNS ?? 500)

async function traceOf(seed) {
  const lines = []
  await new Schedule(seed, undefined, lines).run()
  return lines
}

test(`the cluster keeps its promises in ${RUNS} schedules of faults`, { timeout: 60_000 + 500 * RUNS }, async () => {
  const failures = []
  for (let seed = SEED; seed < SEED + RUNS && failures.length < 10; seed++) {
    const schedule = new Schedule(seed)
    const breaches = await schedule.run()
    if (breaches.length > 0) failures.push({ seed, faults: schedule.struck, breaches })
  }
  if (RUNS === 1) console.log((await traceOf(SEED)).join('\n'))
  expect(failures, 'to trace one, set SIMULATION_SEED to it and SIMULATION_RUNS to 1').toEqual([])
})

test('a seed replays exactly, whatever ran before it', async () => {
  const seeds = Array.from({ length: 20 }, (_, index) => index + 1)
  const traces = new Map()
  for (const seed of seeds) traces.set(seed, await traceOf(seed))
  for (const seed of seeds.reverse()) expect(await traceOf(seed)).toEqual(traces.get(seed))
  expect(new Set([...traces.values()].map(String)).size).toBe(seeds.length)
})

test('a schedule fails if sessions vanish', async () => {
  const forget = ({ nodes }) =>
    nodes.map(({ broker }) =>
      broker.turn.later(() => [...broker.sessions].map((one) => broker.sessions.end(one, 'deleted'))),
    )
  const runs = []
  for (let seed = 1; seed <= 12; seed++) runs.push((await new Schedule(seed, { forget }).run()).join('\n'))
  // Which client notices depends on the timing: one that roams at once misses the CONNACK that tells it.
  for (const breaches of runs) expect(breaches).toContain('lost its session')
  expect(runs.join()).toContain('sub0 lost its session')
  expect(runs.join()).toContain('sub0 never got')
})
