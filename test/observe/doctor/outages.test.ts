import { describe, expect, it } from 'vitest'
import { connected, disconnected, event, message, NIGHT, serveLines } from '../../api/observer/support.js'

const fleet = (size) => Array.from({ length: size }, (_, index) => `device-${index}`)

async function findingsOf(size, endings) {
  const { client } = await serveLines([...fleet(size).map((id) => connected(NIGHT - 3_600_000, id)), ...endings])
  return (await client.call('doctor', {})).filter(({ code }) => code === 'mass-disconnect')
}

describe('mass-disconnect', () => {
  it('counts all of 2,000 devices that fall at once, in one finding', async () => {
    expect(
      await findingsOf(
        2000,
        fleet(2000).map((id, at) => disconnected(NIGHT + at, id)),
      ),
    ).toMatchObject([
      { summary: '2000 clients lost their connections within 2 s', since: new Date(NIGHT).toISOString() },
    ])
  })

  it('joins timeouts that are spread over a keepalive', async () => {
    const timeouts = fleet(30).map((id, at) => disconnected(NIGHT + 1500 * at, id, 'keepalive-timeout'))
    expect(await findingsOf(30, timeouts)).toHaveLength(1)
  })

  it.each([
    ['orderly disconnects', 100, fleet(100).map((id) => disconnected(NIGHT, id, 'disconnect'))],
    ["the broker's own stop", 100, fleet(100).map((id) => disconnected(NIGHT, id, 'shutdown'))],
    ['one flapping client', 20, fleet(50).map((_, at) => disconnected(NIGHT + at, 'device-0'))],
    ["a large fleet's steady trickle", 5000, fleet(600).map((id, at) => disconnected(NIGHT + 200 * at, id))],
  ])('is not raised by %s', async (_name, size, endings) => {
    expect(await findingsOf(size, endings)).toEqual([])
  })
})

it('unclean-restart counts only starts that followed a crash', async () => {
  const starts = [true, false, true, false].map((clean, at) => event(NIGHT + 1000 * at, 'broker-started', { clean }))
  expect(await (await serveLines(starts)).client.call('doctor', {})).toMatchObject([
    { code: 'unclean-restart', count: 2 },
  ])
})

describe('over a whole night', () => {
  const HOUR = 3_600_000
  const reportOf = async (lines) => (await serveLines(lines)).client.call('doctor.report', {})

  it('a fight over a client id is found hours after it ended', async () => {
    const fight = fleet(30).map((_, at) => disconnected(NIGHT + 2000 * at, 'esp', 'taken-over'))
    const later = [1, 2, 3].map((hours) => disconnected(NIGHT + hours * HOUR, 'esp', 'taken-over'))
    const { findings } = await reportOf([...fight, ...later, connected(NIGHT + 5 * HOUR, 'other')])
    expect(findings).toMatchObject([{ code: 'duplicate-client-id', count: 30 }])
    expect((await reportOf(later)).findings).toEqual([])
  })

  it('every repeat is counted, however far apart and on however many topics', async () => {
    const denied = { outcome: 'denied', code: 'denied', reason: 'no pub permit' }
    const lines = fleet(72).flatMap((topic, at) => [
      disconnected(NIGHT + (at * HOUR) / 6, 'esp', 'keepalive-timeout'),
      message(NIGHT + (at * HOUR) / 6, topic, '', denied),
    ])
    expect((await reportOf(lines)).findings).toMatchObject([
      { code: 'denied-publish', count: 72 },
      { code: 'keepalive-timeout', count: 72 },
    ])
  })

  it('two outages are not passed off as one long one', async () => {
    const down = (at) => event(at, 'gap', { reason: 'down', until: new Date(at + 1000).toISOString() })
    const lines = [connected(NIGHT, 'a'), down(NIGHT + HOUR), down(NIGHT + 2 * HOUR), connected(NIGHT + 3 * HOUR, 'b')]
    expect((await reportOf(lines)).gaps).toMatchObject([{ reason: 'down', intermittent: true }])
  })

  it('it says so if too many clients had problems to examine them all', async () => {
    const { gaps } = await reportOf(fleet(9000).map((id) => disconnected(NIGHT, id, 'keepalive-timeout')))
    expect(gaps).toMatchObject([{ reason: 'too-many' }])
  })
})
