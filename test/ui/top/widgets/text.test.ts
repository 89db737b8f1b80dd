import { Chalk } from 'chalk'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { chart } from '../../../../src/ui/top/widgets/charts.js'
import { shortCount } from '../../../../src/ui/top/widgets/numbers.js'
import { clipMiddle, columnsOf, fit, fold, plain } from '../../../../src/ui/top/widgets/text.js'

const chalk = new Chalk({ level: 1 })
const word = fc.string({ unit: fc.constantFrom('a', ' ', '温', '👍', 'e\u0301', '/'), maxLength: 25 })
const painted = fc.tuple(word, word, word).map(([a, b, c]) => `${a}${chalk.red(b)}${chalk.bold(c)}`)

test('fit gives exactly the width', () => {
  fc.assert(
    fc.property(painted, fc.nat(60), (text, width) => columnsOf(fit(text, width)) === width),
    { seed: 1 },
  )
  expect(fit(chalk.red('温度計'), 4)).toBe(`${chalk.red('温')}… `)
})

test('clipMiddle keeps a start and an end, within the width', () => {
  fc.assert(
    fc.property(painted, fc.integer({ min: 2, max: 60 }), (text, width) => {
      const clipped = clipMiddle(text, width)
      const [start, end = ''] = plain(clipped).split('…')
      expect(columnsOf(clipped)).toBeLessThanOrEqual(width)
      expect(columnsOf(clipped)).toBeGreaterThanOrEqual(Math.min(columnsOf(text), width - 1))
      expect(plain(text).startsWith(start) && plain(text).endsWith(end)).toBe(true)
    }),
    { seed: 1 },
  )
})

test('fold keeps within the width, and loses only spaces', () => {
  const letters = (text) => plain(text).replaceAll(' ', '')
  fc.assert(
    fc.property(painted, fc.integer({ min: 20, max: 60 }), fc.nat(8), (text, width, indent) => {
      const lines = fold(text, width, indent)
      expect(Math.max(...lines.map(columnsOf))).toBeLessThanOrEqual(width)
      expect(letters(lines.join(''))).toBe(letters(text))
    }),
    { seed: 1 },
  )
})

test('a chart shows the newest values, and draws a small value differently from zero', () => {
  expect(chart([900, 0, 1, 50, 100], 4, 2, String).map(plain)).toEqual(['   ▆', '·▁▇█'])
})

test('a count never takes more than six columns', () => {
  expect([99_999, 100_000, 999_999, 45_600_000].map(shortCount)).toEqual(['99,999', '100k', '1M', '45.6M'])
})
