import { Chalk } from 'chalk'
import fc from 'fast-check'
import stringWidth from 'string-width-8'
import { expect, test } from 'vitest'
import { cutTo, OWN_SYMBOLS, widthOf } from '../../../src/ui/layout/width.js'

test('colours and combining marks take no column, and wide characters two', () => {
  const coloured = new Chalk({ level: 1 }).bold.cyan('mm')
  expect([coloured, 'e\u0301', '温度', '😀', '└─ ✓'].map(widthOf)).toEqual([2, 1, 4, 2, 4])
})

test('a cut leaves room for its mark, and never splits a character', () => {
  expect([3, 4, 5, 6].map((width) => cutTo('a😀😀b', width))).toEqual(['a…', 'a😀…', 'a😀…', 'a😀😀b'])
})

test.each(['🌡️', '👍🏽', '👨‍👩‍👧', '🇳🇴', '1️⃣'])('the emoji sequence %s takes two columns, and is cut whole', (emoji) => {
  expect(widthOf(emoji)).toBe(2)
  expect([3, 4].map((width) => cutTo(`a${emoji}${emoji}`, width))).toEqual(['a…', `a${emoji}…`])
})

test('the shortcuts for ASCII and for our own symbols agree with string-width', () => {
  const others = [
    'a',
    ' ',
    '1️⃣',
    '🌡️',
    '🌡',
    '👍🏽',
    '👨‍👩‍👧',
    '🇳🇴',
    '温',
    'é',
    '\u0301',
    'कि',
    'ｶﾞ',
    '\u1112\u1161\u11ab',
  ]
  const part = fc.oneof(fc.constantFrom(...OWN_SYMBOLS), fc.constantFrom(...others, '\u001b[36mx\u001b[39m'))
  const text = fc.array(part).map((parts) => parts.join(''))
  fc.assert(
    fc.property(text, (each) => widthOf(each) === stringWidth(each)),
    { seed: 1, numRuns: 500 },
  )
})
