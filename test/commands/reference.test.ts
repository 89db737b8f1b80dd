import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { commandReference } from '../../bin/write-command-reference.js'
import { ROOT } from '../support/cli.js'

test('docs/commands.md is what `npm run docs` writes', async () => {
  expect(readFileSync(join(ROOT, 'docs/commands.md'), 'utf8')).toBe(await commandReference())
})
