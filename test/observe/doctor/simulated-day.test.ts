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

describe('with too many messages to read even one topic whole', () => {
  /** A message a second in each of these hours of the day, on one connection for each. */
  const runs = (topic, spans, payloadAt = () => '1') =>
    spans.flatMap(([from, to], index) =>
      Array.from({ length: (to - from) * 3600 }, (_, second) => ({
        ...{ type: 'message', id: '', node: 'hub', topic, outcome: 'routed', deliveries: [], size: 1 },
        time: new Date(hours(from) + 1000 * second).toISOString(),
        payload: payloadAt(from + second / 3600),
        from: { kind: 'client', clientId: topic, address: `10.0.0.9:${index}` },
      })),
    )
  const findingsOf = async (...lines) => {
    const day = [runs('busy', [[0, 24]]).filter((_, at) => at % 5 === 0), ...lines].flat()
    const sorted = day.sort((one, other) => (one.time < other.time ? -1 : 1))
    return (await doctorOn(sorted, 'broker', { since: END - 15 * MINUTE })).findings.map(({ code }) => code)
  }

  test('an inverter that also rested earlier is healthy, and one that never did went silent', async () => {
    expect(
      await findingsOf(
        runs('solar', [
          [0, 1],
          [11, 21],
        ]),
      ),
    ).toEqual([])
    expect(await findingsOf(runs('solar', [[0, 12]]))).toEqual(['went-silent'])
  })

  test('a change between the samples is found', async () => {
    const rare = runs('pump', [[23, 24]], (hour) => (hour < 23.5 ? '1' : 'x')).filter((_, at) => at % 60 === 0)
    const flood = Array.from({ length: 21_000 }, () => ({
      ...rare[0],
      topic: 'flood',
      time: new Date(END).toISOString(),
    }))
    expect(await findingsOf(rare, flood)).toEqual(['payload-changed'])
  })
})
