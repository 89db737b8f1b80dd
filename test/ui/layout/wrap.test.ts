import { stripVTControlCharacters } from 'node:util'
import { Chalk } from 'chalk'
import { expect, it } from 'vitest'
import { wrap } from '../../../src/ui/layout/wrap.js'

it('indents wrapped lines, keeps their colour, and never breaks a command', () => {
  const { red } = new Chalk({ level: 1 })
  const lines = wrap(
    '└─ ',
    '   ',
    red('this is rather a long line, so run `hubctl retained delete a/b` now'),
    45,
  ).split('\n')
  expect(lines.map(stripVTControlCharacters)).toEqual([
    '└─ this is rather a long line, so run',
    '   `hubctl retained delete a/b` now',
  ])
  expect(lines[1]).toBe(`   ${red('`hubctl retained delete a/b` now')}`)
})
