import { describe, expect, test } from 'vitest'
import { diagnose } from '../../../src/observe/doctor/doctor.js'
import { Picture } from '../../../src/observe/observer/picture.js'
import { BirthLog, noteBirth } from '../../../src/observe/payloads/birth-log.js'
import { contextOf } from '../../../src/observe/payloads/payload-context.js'
import { LineSource } from '../../../src/observe/source/line-source.js'
import { Slices } from '../../../src/pacing/slices.js'
import { END, hours, MINUTE, START, simulatedDay } from './simulated-day.js'

const SEEDS = Number(process.env.DAY_SEEDS ?? 1)

/** A file is read whole, and a broker's recording by samples. */
async function doctorOn(day, kind, { now = END, since = START } = {}) {
  const lines = day.filter(({ time }) => Date.parse(time) <= now)
  const [picture, births] = [new Picture(), new BirthLog()]
  for (const line of lines) {
    picture.take(line)
    if (line.type === 'message') noteBirth(births, line)
  }
  function* read() {
    for (let at = 0; at < lines.length; at += 500) yield lines.slice(at, at + 500)
  }
  const source = new LineSource({ kind, name: 'hub', blindSpots: [] }, read, { since: START, until: now })
  return diagnose({ source, payloads: contextOf(births) }, picture.present(now), since, new Slices())
}

const FAULTS = {
  'dead-sensor': ['went-silent', /^home\/boiler came every 10 s until 2026-03-02T15:1[12].*, and nothing since$/],
  'dead-behind-gateway': ['went-silent', /^zigbee\/room0\/temp came every 60 s until 2026-03-02T19:5/],
  'text-for-number': [
    'payload-changed',
    /^On home\/boiler, `temp` was a number until 2026-03-02T09:14.*, and is text since$/,
  ],
  'renamed-field': [
    'payload-changed',
    /^On home\/boiler, `power` was a number until .*T10:59.*, and is missing since$/,
  ],
  undecodable: ['payload-changed', /^On plant\/meter, the payload was an object until .*T21:59.*, and is undecodable/],
  'no-birth': ['sparkplug-no-birth', /Plant\/Line1\/Press sends data without a birth/],
  'unknown-alias': ['sparkplug-no-birth', /Plant\/Line1\/Press sends aliases/],
  'lost-message': ['sparkplug-sequence', /Plant\/Line1 has gaps/],
  'wrong-will': ['sparkplug-will', /Plant\/Line1 has no will/],
  'rebirth-storm': ['sparkplug-rebirths', /Plant\/Line1 is born again/],
  'retained-command': ['sparkplug-retained', /spBv1.0\/Plant\/NCMD\/Line1/],
}
const expected = (fault) => ({ code: FAULTS[fault][0], summary: expect.stringMatching(FAULTS[fault][1]) })

describe.each(Array.from({ length: SEEDS }, (_, at) => at + 1))('day %i', (seed) => {
  test.each([
    ['file', 3],
    ['file', 12.4],
    ['file', 18.27],
    ['file', 24],
    ['broker', 18.27],
    ['broker', 24],
  ])('is healthy in a %s at hour %d', async (kind, hour) => {
    expect((await doctorOn(simulatedDay(seed), kind, { now: hours(hour) })).findings).toEqual([])
  })

  test.each(Object.keys(FAULTS))('with the fault %s has that finding alone', async (fault) => {
    expect((await doctorOn(simulatedDay(seed, fault), 'file')).findings).toMatchObject([expected(fault)])
  })

  test('shows lasting faults from before the time asked about, also from samples, and says that it sampled', async () => {
    const faults = ['dead-behind-gateway', 'dead-sensor', 'undecodable', 'text-for-number']
    const { findings, gaps } = await doctorOn(simulatedDay(seed, ...faults), 'broker', { since: END - 15 * MINUTE })
    expect(findings).toMatchObject(faults.map(expected))
    expect(gaps).toMatchObject([{ reason: 'sampled' }])
  })
})
