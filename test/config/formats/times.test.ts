import { expect, test } from 'vitest'
import { parseEndTime, parseTime, timeOf } from '../../../src/config/formats/times.js'

const now = new Date(2026, 2, 1, 9, 30).getTime()
const at = (text) => timeOf(parseTime(text, now), now)

test('a duration is that long ago', () => {
  expect(['now', '0', '90s', '1h30m'].map((text) => now - at(text))).toEqual([0, 0, 90_000, 5_400_000])
})

test('a time of day is the last time that it was', () => {
  expect(at('03:00')).toBe(new Date(2026, 2, 1, 3).getTime())
  expect(at('9:29:59.5')).toBe(now - 500)
  expect(at('23:15')).toBe(new Date(2026, 1, 28, 23, 15).getTime())
})

test('a time of day as the end of a range does not lie before its start', () => {
  const end = (since, until) => timeOf(parseEndTime(until, parseTime(since, now), now), now)
  expect(end('22:00', '06:00')).toBe(new Date(2026, 2, 1, 6).getTime())
  expect(end('22:00', '23:00')).toBe(new Date(2026, 1, 28, 23).getTime())
  for (const since of ['22:00', '09:00', '1h']) expect(end(since, '10:00')).toBe(new Date(2026, 2, 1, 10).getTime())
  expect(end('1h', '2026-01-02')).toBe(new Date(2026, 0, 2).getTime())
})

test('an ISO time is local unless it names a zone', () => {
  expect(at('2026-01-02')).toBe(new Date(2026, 0, 2).getTime())
  expect(at('2026-01-02 03:04')).toBe(new Date(2026, 0, 2, 3, 4).getTime())
  for (const text of ['2026-01-02T03:04:05.678Z', '2026-01-02t05:04:05.678+0200', '2026-01-02T02:04:05.678-01:00'])
    expect(parseTime(text)).toBe('2026-01-02T03:04:05.678Z')
})

test.each(['', 'yesterday', '24:00', '03:60', '2026-02-30', '2026-13-01', '01/02/2026'])('"%s" is no time', (text) => {
  expect(() => parseTime(text)).toThrow('is not a time')
})
