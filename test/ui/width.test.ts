import { Chalk } from 'chalk'
import { expect, test } from 'vitest'
import { cutTo, widthOf } from '../../src/ui/width.js'

test('colours and combining marks take no column, and wide characters two', () => {
  const coloured = new Chalk({ level: 1 }).bold.cyan('mm')
  expect([coloured, 'e\u0301', '温度', '😀', '└─ ✓'].map(widthOf)).toEqual([2, 1, 4, 2, 4])
})

test('a cut leaves room for its mark, and never splits a character', () => {
  expect([3, 4, 5, 6].map((width) => cutTo('a😀😀b', width))).toEqual(['a…', 'a😀…', 'a😀…', 'a😀😀b'])
})
