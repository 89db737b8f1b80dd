import { expect, test } from 'vitest'
import { parseDuration, parseSize } from '../../../src/config/formats/units.js'

test.each([
  ['0', 0],
  ['500ms', 500],
  ['1.5s', 1500],
  ['.5m', 30_000],
  ['1h30m', 5_400_000],
  ['1h 30m', 5_400_000],
  ['10 S', 10_000],
  ['30d', 2_592_000_000],
  ['2000µs', 2],
  ['1m5ms', 60_005],
])('the duration %s is %d ms', (text, ms) => {
  expect(parseDuration(text)).toBe(ms)
})

test.each(['', 's', '-1s', '1h30', '1,5s', '5 minutes', '1e3s', 'x1s'])('"%s" is not a duration', (text) => {
  expect(() => parseDuration(text)).toThrow('is not a duration')
})

test('a bare number is not taken for nanoseconds', () => {
  expect(() => parseDuration('20')).toThrow('20 has no unit')
})

test('a lone capital M, which may mean months, is not taken for minutes', () => {
  expect(() => parseDuration('1M')).toThrow('minutes or months')
  expect(parseDuration('1H30M')).toBe(5_400_000)
})

test('every spelling of a size is a power of 1024', () => {
  expect(['32768', '32k', '32KB', '32 KiB', '32768b'].map(parseSize)).toEqual(Array(5).fill(32_768))
  expect(['255m', '1.5G', '1t'].map(parseSize)).toEqual([255 * 2 ** 20, 1.5 * 2 ** 30, 2 ** 40])
})

test.each(['', 'k', '-1', '1,024', '4 gigs', '1i'])('"%s" is not a size', (text) => {
  expect(() => parseSize(text)).toThrow('is not a size')
})
