import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Plot } from '../../../src/observe/plot/plot.js'
import { valueAxis } from '../../../src/ui/plot/axes.js'
import { renderChart } from '../../../src/ui/plot/chart.js'
import { columnsOf, plain } from '../../../src/ui/top/widgets/text.js'

const START = Date.parse('2026-03-02T10:00:00Z')
const iso = (second) => new Date(START + 1000 * second).toISOString()
const DOTS = /[\u2801-\u28ff]/

/** Each series has a value a second, or null for none. */
function plotOf(series, topic = 't') {
  const plot = new Plot()
  for (const [field, values] of Object.entries(series))
    for (const [second, value] of values.entries())
      if (value !== null) plot.add({ topic, from: { clientId: 'c' } }, [{ time: iso(second), field, value }])
  return plot
}
const drawn = (plot, seconds, size = { width: 80, height: 24 }) =>
  renderChart(plot, { since: START, until: START + 1000 * seconds }, size).map(plain)

test('a value is drawn in the row of its label', () => {
  const lines = drawn(plotOf({ v: [...Array(50).fill(10), ...Array(50).fill(30)] }), 99)
  const rowOf = (label) => lines.find((line) => line.trimStart().startsWith(`${label} ┤`)).split('┤')[1]
  expect(rowOf(10)).toMatch(/^[^ ]{36,39} +$/)
  expect(rowOf(30)).toMatch(/^ +[^ ]{36,39}$/)
})

test('one spike among very many points still shows', () => {
  const values = Array.from({ length: 50_000 }, (_, at) => (at === 12_345 ? 99 : at % 2))
  const plot = plotOf({ v: values })
  expect([...plot.series.values()][0].samples.list.length).toBeLessThan(10_000)
  const lines = drawn(plot, values.length)
  expect(lines.at(-1)).toMatch(/last 1 +min 0 +max 99/)
  expect(lines.find((line) => line.includes('80 ┤'))).toMatch(DOTS)
})

test('no line is drawn across a gap', () => {
  const plot = plotOf({ v: [5, 5, ...Array(7).fill(null), 5, 5] })
  const line = () => drawn(plot, 10).find((each) => DOTS.test(each))
  expect(line()).not.toMatch(/┤.* /)
  plot.mark({ type: 'gap', reason: 'down', time: iso(4), until: iso(6), node: 'n' })
  expect(line()).toMatch(/[\u2801-\u28ff] +░+ +[\u2801-\u28ff]/)
})

test('fields of unlike size get an axis each, and like ones share one', () => {
  const panels = (series) => drawn(plotOf(series), 1).filter((line) => line.includes('├┄')).length + 1
  expect(panels({ temp: [20, 22], pressure: [101_000, 101_300] })).toBe(2)
  expect(panels({ inlet: [20, 25], outlet: [22, 28] })).toBe(1)
})

test('series beyond the eighth are counted', () => {
  const fields = Object.fromEntries(Array.from({ length: 11 }, (_, at) => [`f${at}`, [1, 2]]))
  expect(drawn(plotOf(fields), 1).at(-1)).toMatch('3 more series not drawn')
})

const number = fc.oneof(
  fc.double({ noNaN: true, noDefaultInfinity: true }),
  fc.integer(),
  fc.integer({ min: -5, max: 5 }),
)

test('any values and names fill the size exactly, as text', () => {
  const series = fc.dictionary(fc.string({ unit: 'binary' }), fc.array(number, { minLength: 1 }), {
    minKeys: 1,
    maxKeys: 9,
  })
  const size = fc.record({ width: fc.integer({ min: 30, max: 160 }), height: fc.integer({ min: 14, max: 50 }) })
  fc.assert(
    fc.property(series, size, (values, { width, height }) => {
      const lines = drawn(plotOf(values, 'a\u001b[2J\nb'), 12, { width, height })
      expect(lines).toHaveLength(height)
      expect(Math.max(...lines.map(columnsOf))).toBeLessThanOrEqual(width)
      expect(lines.join('')).not.toMatch(/\p{Cc}|NaN|Infinity/u)
    }),
    { seed: 1, numRuns: 200 },
  )
})

test("an axis takes in its values, and each label is its row's value", () => {
  const value = fc.integer({ min: -1e9, max: 1e9 })
  fc.assert(
    fc.property(
      value,
      fc.nat(1e6),
      fc.integer({ min: 0, max: 6 }),
      fc.integer({ min: 2, max: 50 }),
      (from, span, shift, rows) => {
        const [low, high] = [from / 10 ** shift, (from + span) / 10 ** shift]
        const { labels, rowOf } = valueAxis(low, high, rows)
        expect(rowOf(high)).toBeGreaterThan(-0.1)
        expect(rowOf(low)).toBeLessThan(rows - 0.9)
        expect(labels.filter(Boolean).length).toBeGreaterThan(1)
        for (const [row, label] of labels.entries()) if (label) expect(rowOf(Number(label))).toBeCloseTo(row, 0)
      },
    ),
    { seed: 1, numRuns: 1000 },
  )
})
