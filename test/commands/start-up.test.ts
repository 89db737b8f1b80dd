import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { hubctl, tempFolder } from '../support/cli.js'
import { startHub } from '../support/hub.js'

const SLOW_TO_LOAD = /zod\/v4|\/(ink|lmdb|pino|ws)\/|broker\/session\.js/

test.each(['status', 'pub t 1', 'sub t --timeout 0', 'trace --timeout 0'])(
  '%s loads only what it needs',
  async (line) => {
    await startHub()
    const folder = tempFolder()
    expect(await hubctl(line.split(' '), { env: { NODE_V8_COVERAGE: folder } })).toMatchObject({ code: 0 })
    const { result } = JSON.parse(readFileSync(join(folder, readdirSync(folder)[0]), 'utf8'))
    const loaded = result.map(({ url }) => url)
    expect(loaded).toContainEqual(expect.stringContaining('ui/command.js'))
    expect(loaded.filter((url) => SLOW_TO_LOAD.test(url))).toEqual([])
  },
)
