// Runs before each test file, so that its commands find only its own brokers and none touches the user's data.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { afterAll } from 'vitest'

const folder = mkdtempSync(join(tmpdir(), 'hubctl-'))
process.env.HUBCTL_RUNTIME_DIR = folder
process.env.XDG_DATA_HOME = join(folder, 'data')
process.env.XDG_CACHE_HOME = join(folder, 'cache')
afterAll(() => rmSync(folder, { recursive: true, force: true }))
