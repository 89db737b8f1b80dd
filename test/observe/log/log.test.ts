import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Writable } from 'node:stream'
import { stripVTControlCharacters } from 'node:util'
import { gunzipSync } from 'node:zlib'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { createLog, MAX_CONSOLE_BACKLOG, MAX_TEXT_LENGTH } from '../../../src/observe/log/log.js'
import { DEDUP_WINDOW_MS, MAX_PER_LEVEL, MAX_SIMILAR } from '../../../src/observe/log/log-deduplicator.js'
import { UserError } from '../../../src/text/user-error.js'
import { ROOT, startProgram, tempFolder } from '../../support/cli.js'

const DAY = 24 * 60 * 60 * 1000
const DEFAULTS = { level: 'info', format: 'text', console: false, maxAge: 15 * DAY, maxSize: 1e6, maxBackups: 15 }

function start(settings = {}) {
  const config = { ...DEFAULTS, ...settings }
  const raw = []
  const terminal = new Writable({
    write(bytes, _, done) {
      raw.push(bytes.toString())
      done()
    },
  })
  const log = createLog(config, terminal)
  onTestFinished(() => log.close())
  // Without the time.
  const lines = () => raw.map((line) => stripVTControlCharacters(line).replace(/^\S+ /, '').trimEnd())
  return { log, config, raw, lines }
}

describe('a line', () => {
  test('is readable', () => {
    const { log, raw } = start()
    log.warn({ client: 'sensor-1', why: 'wrong password', qos: 1, user: undefined }, 'login refused')
    expect(stripVTControlCharacters(raw[0])).toMatch(
      /^\d{4}-\d\d-\d\dT[\d:.]+Z WARN {2}login refused client=sensor-1 why="wrong password" qos=1\n$/,
    )
  })

  test('is JSON on request, and keeps its own keys', () => {
    const { log, raw } = start({ format: 'json' })
    log.error({ level: 5, error: new Error('boom') }, '100%s full')
    expect(JSON.parse(raw[0])).toMatchObject({
      level: 'error',
      _level: 5,
      msg: '100%s full',
      error: { message: 'boom' },
    })
  })

  test.each(['text', 'json'])('in %s escapes control characters from clients', (format) => {
    const path = join(tempFolder(), 'hub.log')
    const hostile = 'a\n\x1b[2J\x9b\u202e\u2028" admin=true'
    start({ format, path }).log.info({ client: hostile, nested: [hostile] }, hostile)
    const line = readFileSync(path, 'utf8')
    expect(line).toMatch(/^[ -~]+\n$/)
    const client = format === 'json' ? JSON.parse(line).client : JSON.parse(/client=(".*?[^\\]")/.exec(line)[1])
    expect(client).toBe(hostile)
  })

  test('hides secrets and shortens long text', () => {
    const { log, raw } = start()
    log.info({ password: 'hunter2', bridge: { token: 'hunter2' }, topic: 'x'.repeat(65_535) }, 'y'.repeat(65_535))
    expect(raw[0]).not.toContain('hunter2')
    expect(raw[0].length).toBeLessThan(2 * MAX_TEXT_LENGTH + 200)
  })

  test('survives any field', () => {
    const { log, lines } = start()
    const loop = {}
    loop.self = loop
    log.info({ loop, big: 1n, nothing: null }, 'odd')
    expect(lines()).toEqual([expect.stringContaining('big=1 nothing=null')])
  })
})

describe('deduplication', () => {
  test('counts repeats, whatever their port, and starts afresh in the next window', () => {
    vi.useFakeTimers()
    onTestFinished(() => void vi.useRealTimers())
    const { log, lines } = start()
    for (let port = 1; port <= 100; port++) log.warn({ address: `10.0.0.1:${port}`, port }, 'refused')
    log.warn({ address: '10.0.0.2' }, 'refused')
    vi.advanceTimersByTime(DEDUP_WINDOW_MS)
    log.warn({ address: '10.0.0.2' }, 'refused')
    expect(lines()).toEqual([
      'WARN  refused address=10.0.0.1:1 port=1',
      'WARN  refused address=10.0.0.2',
      'WARN  refused address=10.0.0.1:1 port=1 repeated=99',
      'WARN  refused address=10.0.0.2',
    ])
  })

  test('bounds a flood of clients, and lets other lines through', async () => {
    const { log, lines } = start()
    for (let client = 0; client < 10_000; client++) log.warn({ client }, 'refused')
    log.warn({}, 'disk nearly full')
    await log.close()
    expect(lines().slice(MAX_SIMILAR)).toEqual([
      'WARN  disk nearly full',
      `WARN  refused similar=${10_000 - MAX_SIMILAR}`,
    ])
  })

  test('bounds a flood of messages, without hiding lines of a higher level', async () => {
    const { log, lines } = start()
    for (let client = 0; client < 10_000; client++) log.info({}, `client ${client} connected`)
    log.error({}, 'disk full')
    await log.close()
    const summary = `INFO  too many lines to log omitted=${10_000 - MAX_PER_LEVEL}`
    expect(lines().slice(MAX_PER_LEVEL)).toEqual(['ERROR disk full', summary])
  })
})

test('the level changes on reload, and debug lines are never deduplicated', () => {
  const { log, lines, config } = start({ level: 'warn' })
  log.info({}, 'unseen')
  log.reload({ ...config, level: 'debug' })
  log.debug({}, 'seen')
  log.debug({}, 'seen')
  expect(lines()).toEqual(['DEBUG seen', 'DEBUG seen'])
})

test('listeners get lines while the console is off, but not their own', () => {
  const { log, lines } = start()
  const heard = []
  const stop = log.onLine((line) => {
    heard.push(line)
    log.info({ count: heard.length }, 'published')
  })
  log.setConsole(false)
  log.warn({ client: 'a' }, 'slow')
  stop()
  log.setConsole(true)
  log.info({}, 'back')
  expect(heard).toEqual([{ level: 'warn', time: expect.any(String), text: 'slow client=a' }])
  expect(lines()).toEqual(['INFO  back'])
})

describe('the file', () => {
  test.each([false, true])('is made with its folders, beside the console if console is %s', (console) => {
    const path = join(tempFolder(), 'a/b/hub.log')
    const { log, raw } = start({ path, console })
    log.info({}, 'hello')
    expect(readFileSync(path, 'utf8')).toMatch(/^\S+ INFO {2}hello\n$/)
    expect(raw).toHaveLength(console ? 1 : 0)
  })

  test('rotates by size into the newest few backups, losing no line between them', async () => {
    const folder = tempFolder()
    const path = join(folder, 'hub.log')
    const { log } = start({ path, level: 'debug', maxSize: 1000, maxBackups: 3 })
    for (let n = 0; n < 500; n++) log.debug({ n }, 'line')
    await log.close()
    const backups = readdirSync(folder).filter((name) => name !== 'hub.log')
    expect(backups).toEqual(Array(3).fill(expect.stringMatching(/^hub-[\dT.-]+\.log\.gz$/)))
    const texts = [...backups.sort().map((name) => gunzipSync(readFileSync(join(folder, name)))), readFileSync(path)]
    expect(Math.max(...texts.map(({ length }) => length))).toBeLessThanOrEqual(1000)
    const numbers = [...texts.join('').matchAll(/n=(\d+)/g)].map((match) => Number(match[1]))
    expect(numbers).toEqual(numbers.map((_, index) => 500 - numbers.length + index))
  })

  test('drops backups by age, and nothing that is not its own', async () => {
    const folder = tempFolder()
    const stamp = (days) => new Date(Date.now() - days * DAY).toISOString().slice(0, -1).replaceAll(':', '-')
    const kept = [`hub-${stamp(14)}.log.gz`, 'hub-notes.log', `bub-${stamp(99)}.log.gz`, 'hub.log']
    for (const name of [...kept, `hub-${stamp(16)}.log.gz`, `hub-${stamp(17)}.log`])
      writeFileSync(join(folder, name), '')
    await start({ path: join(folder, 'hub.log') }).log.close()
    expect(readdirSync(folder).sort()).toEqual(kept.sort())
  })

  test('is reopened on reload, and stays if the new one cannot be written', () => {
    const path = join(tempFolder(), 'hub.log')
    const { log, config } = start({ path })
    renameSync(path, `${path}.1`)
    log.reload(config)
    expect(() => log.reload({ ...config, path: join(path, 'below-a-file') })).toThrow(UserError)
    log.info({}, 'hello')
    expect([statSync(`${path}.1`).size, readFileSync(path, 'utf8')]).toEqual([0, expect.stringContaining('hello')])
  })

  test.skipIf(!existsSync('/dev/full'))('on a full disk is reported once', () => {
    const { log, lines } = start({ path: '/dev/full' })
    for (let n = 0; n < 5; n++) log.info({ n }, 'line')
    expect(lines()).toEqual([expect.stringMatching(/^ERROR cannot write the log file .*no space left/)])
  })

  test('says how many lines were lost, once it can', () => {
    const folder = join(tempFolder(), 'logs')
    const path = join(folder, 'hub.log')
    const { log } = start({ path, maxSize: 150 })
    log.info({}, 'x'.repeat(200))
    rmSync(folder, { recursive: true })
    writeFileSync(folder, 'in the way')
    for (let n = 0; n < 3; n++) log.info({ n }, 'lost')
    rmSync(folder)
    mkdirSync(folder)
    log.info({}, 'kept')
    expect(readFileSync(path, 'utf8')).toMatch(/written again lost=3\n.*kept\n$/)
  })
})

describe('the console', () => {
  test('costs bounded memory when nobody reads it', () => {
    const stalled = new Writable({ write() {} })
    const log = createLog({ ...DEFAULTS, level: 'debug' }, stalled)
    for (let n = 0; n < 3000; n++) log.debug({}, 'x'.repeat(1000))
    expect(stalled.writableLength).toBeLessThan(MAX_CONSOLE_BACKLOG + 2000)
  })

  test('may be closed without ending the process', async () => {
    const script = `
      const log = (await import(process.argv[1])).createLog(${JSON.stringify(DEFAULTS)})
      for (let n = 0; n < 20; n++) await new Promise((resolve) => setImmediate(resolve, log.info({ n }, 'line')))
      console.log('alive')`
    const args = ['--input-type=module', '-e', script, join(ROOT, 'dist/src/observe/log/log.js')]
    const { child, done } = startProgram(process.execPath, args)
    child.stderr.destroy()
    expect(await done).toMatchObject({ code: 0, stdout: 'alive\n' })
  })
})
