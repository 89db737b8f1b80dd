import { stripVTControlCharacters } from 'node:util'
import { expect, test } from 'vitest'
import { formatBytes, formatCount, formatDuration } from '../../../src/ui/layout/format.js'
import { renderTable } from '../../../src/ui/layout/table.js'

test('columns line up by what a terminal shows, and only a column marked for it is cut', () => {
  const rows = [
    ['温度', 1200, 'v'.repeat(50)],
    ['an-id-longer-than-the-terminal', 5, undefined],
  ]
  const columns = ['id', 'n', 'value'].map((title, index) => ({ title, value: (row) => row[index], cut: index === 2 }))
  expect(stripVTControlCharacters(renderTable(rows, columns, 20)).split('\n')).toEqual([
    'ID                                  N  VALUE',
    '温度                            1,200  vvvvvvvvv…',
    'an-id-longer-than-the-terminal      5  -',
  ])
})

test('numbers, sizes and durations are formatted briefly', () => {
  expect([0, 1023, 1536, 64 * 2 ** 20].map(formatBytes)).toEqual(['0 B', '1023 B', '1.5 KiB', '64 MiB'])
  expect([999, 1234567].map(formatCount)).toEqual(['999', '1,234,567'])
  expect([250, 45_000, 200_000, 3_600_000, 187_200_000].map(formatDuration)).toEqual([
    '250ms',
    '45s',
    '3m 20s',
    '1h',
    '2d 4h',
  ])
})
