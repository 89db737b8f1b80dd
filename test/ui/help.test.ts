import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { hubctl, ROOT } from '../support/cli.js'

test('--help leads with serve, and has each command in one of its groups', async () => {
  const { commands } = JSON.parse(readFileSync(`${ROOT}/oclif.manifest.json`, 'utf8'))
  const [grouped, other] = (await hubctl(['--help'])).stdout.split('OTHER')
  const namesIn = (text) => [...text.matchAll(/^ {2}([a-z-]+) {2,}\S/gm)].map(([, name]) => name)
  expect(namesIn(grouped)[0]).toBe('serve')
  expect(namesIn(grouped).sort()).toEqual([...new Set(Object.keys(commands).map((id) => id.split(':')[0]))].sort())
  expect(namesIn(other)).toEqual(['autocomplete', 'help'])
})
