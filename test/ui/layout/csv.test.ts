import { expect, it } from 'vitest'
import { csvRow } from '../../../src/ui/layout/csv.js'

it.each([
  ['plain', 'plain'],
  ['a,b', '"a,b"'],
  ['say "hi"', '"say ""hi"""'],
  ['one\ntwo', 'one\\ntwo'],
  ['-12.5', '-12.5'],
  ['=1+1', "'=1+1"],
  ['+1', "'+1"],
  ['-1+cmd', "'-1+cmd"],
  ['@SUM(A1)', "'@SUM(A1)"],
  ['  =1', "'  =1"],
  [`${' '.repeat(100)}=1`, `'${' '.repeat(100)}=1`],
  ['\t=1', '\\t=1'],
  ['a;=1+1', `"a;'=1+1"`],
])('the text %j becomes the cell %j', (text, cell) => {
  expect(csvRow([text])).toBe(cell)
})

it('numbers, flags and missing values need no quotes', () => {
  expect(csvRow([-1, undefined, true, ''])).toBe('-1,,true,')
})
