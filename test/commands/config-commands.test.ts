import { readFileSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { hashPassword } from '../../src/auth/password.js'
import { STARTER_CONFIG } from '../../src/config/starter.js'
import { verifyPassword } from '../auth/support.js'
import { findings, TEST_HASH, writeFiles } from '../config/support.js'
import { hubctl, ROOT, startProgram, tempFolder } from '../support/cli.js'
import { lacks } from '../support/programs.js'

describe('validate-config', () => {
  test('prints place, cause and fix, with control characters escaped, and exits 1', async () => {
    const path = writeFiles({ 'hubctl.yml': 'nmae: a\nsys: {interval: "\\e[2J"}\n' })
    const { code, stdout } = await hubctl(['validate-config'], { cwd: path() })
    expect(code).toBe(1)
    expect(stdout).toContain('hubctl.yml:1:1: error: nmae: is not a known key\n  fix Did you mean name?\n')
    expect(stdout).toContain('"\\u001b[2J" is not a duration')
    expect(stdout).toContain('hubctl.yml is not valid: 2 errors')
  })

  test('fails on a warning only with --strict, and never on a note', async () => {
    const path = writeFiles({ warned: 'principals: [{username: a, password: b}]', noted: 'mark: a' })
    expect((await hubctl(['validate-config', path('warned')])).code).toBe(0)
    expect((await hubctl(['validate-config', path('noted'), '--strict'])).code).toBe(0)
    const { code, stdout } = await hubctl(['validate-config', path('warned'), '--strict', '--json'])
    expect(code).toBe(1)
    expect(JSON.parse(stdout)).toMatchObject({
      valid: false,
      diagnostics: [{ severity: 'warning', line: 1, column: 38 }],
    })
  })

  test('fails if there is no file', async () => {
    const result = await hubctl(['validate-config'], { cwd: writeFiles({})() })
    expect(result).toMatchObject({ code: 1, stdout: expect.stringContaining('cannot read hubctl.yml: no such file') })
  })
})

describe('hash-password', () => {
  test('prints the hash alone', async () => {
    const { stdout, stderr } = await hubctl(['hash-password', '--', '-pä ss'])
    expect(stderr).toBe('')
    expect(stdout).toMatch(/^\$scrypt\$\S+\n$/)
    expect(await verifyPassword('-pä ss', stdout.trim())).toBe(true)
  })

  test.each(['test', 'test\r', 'test\nmore\n', '\ufefftest\r\n'])('reads one line of the input %j', async (input) => {
    expect((await hubctl(['hash-password', '--algorithm', 'sha256'], { input })).stdout).toBe(`${TEST_HASH}\n`)
  })

  test('--verify answers with its exit code', async () => {
    const hash = await hashPassword('test')
    expect((await hubctl(['hash-password', 'test', '--verify', hash])).code).toBe(0)
    expect(await hubctl(['hash-password', 'no', '--verify', hash, '--json'])).toMatchObject({
      code: 1,
      stdout: '{"match":false}\n',
    })
    expect((await hubctl(['hash-password', 'test', '--verify', 'test'])).stderr).toContain('the hash is damaged')
  })

  test.each([
    [[], 1],
    [['my', 'hunter2'], 2],
    [['my', '--hunter2'], 2],
  ])('refuses %j without repeating it', async (args, code) => {
    const result = await hubctl(['hash-password', ...args])
    expect(result).toMatchObject({ code, stdout: '', stderr: expect.not.stringContaining('hunter2') })
  })

  test.skipIf(lacks('python3'))('on a terminal it asks twice and shows nothing', async () => {
    const typist = `
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0: os.execv(sys.argv[1], sys.argv[1:])
seen = b''
for wanted, reply in [(b'Password: ', b'tesx\\x7ft\\r'), (b'Again: ', b'test\\r'), (b'a08', b'')]:
    while wanted not in seen: seen += os.read(terminal, 999)
    os.write(terminal, reply)
print(seen.decode())`
    const command = [process.execPath, join(ROOT, 'bin/run.js'), 'hash-password', '--algorithm', 'sha256']
    const { stdout } = await startProgram('python3', ['-c', typist, ...command]).done
    expect(stdout.split(/\s+/).join(' ').trim()).toBe(`Password: Again: ${TEST_HASH}`)
  })
})

describe('init', () => {
  test('writes a private config that passes --strict, and never overwrites', async () => {
    const path = writeFiles({ 'mine.yml': 'name: mine' })
    expect(await hubctl(['init'], { cwd: path() })).toMatchObject({ code: 0, stdout: 'Wrote hubctl.yml\n' })
    expect(statSync(path('hubctl.yml')).mode & 0o777).toBe(0o600)
    expect((await hubctl(['validate-config', '--strict'], { cwd: path() })).code).toBe(0)
    expect(await hubctl(['init', path('mine.yml')])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('already exists'),
    })
    expect(readFileSync(path('mine.yml'), 'utf8')).toBe('name: mine')
  })

  test('its commented examples work once a hash is filled in', () => {
    const filled = STARTER_CONFIG.replace(/^# (?=\w+:$| )/gm, '').replace('$scrypt$...', TEST_HASH)
    expect(filled).toMatch(/^principals:.*^subscriptions:/ms)
    expect(findings(filled)).toEqual([])
  })

  test('--from-mosquitto writes nothing until it knows a version that matters', async () => {
    const path = writeFiles({})
    const conf = join(ROOT, 'fixtures/mosquitto/mosquitto.conf')
    const init = (...flags) => hubctl(['init', '--from-mosquitto', conf, ...flags], { cwd: path() })
    const unsure = await init()
    expect(unsure.code).not.toBe(0)
    expect(unsure.stderr).toMatch(/acl:13: .*inbox.*--mosquitto-version 2.0/s)
    const { code, stderr } = await init('--mosquitto-version', '2.0.18')
    expect(code).toBe(0)
    expect(stderr).toMatch(/Next: hubctl serve/)
    expect(readFileSync(path('hubctl.yml'), 'utf8')).toContain('username: alice')
  })

  test('--from-mosquitto says so if there is no data to import', async () => {
    const path = writeFiles({ conf: 'listener 0 m.sock\nallow_anonymous true\npersistence true\n' })
    const { code, stderr } = await hubctl(['init', '--from-mosquitto', 'conf'], { cwd: path() })
    expect(code).toBe(0)
    expect(stderr).toMatch(/warning: there is no .*mosquitto.db.*Next: hubctl serve/s)
  })

  test('--from-mosquitto fails if a listener is left out, and says that first', async () => {
    const path = writeFiles({ conf: 'pid_file p\nmax_qos 1\nlistener 1\nmount_point a/\n' })
    const { code, stderr } = await hubctl(['init', '--from-mosquitto', 'conf'], { cwd: path() })
    expect(code).toBe(1)
    expect(stderr).toMatch(/^conf:3: error: the listener .*conf:2: warning: .*note: not needed here: pid_file/s)
    expect(stderr).not.toContain('Next')
  })
})

test.each(['', '# nothing yet\n'])('a config of %j draws a warning, since it lets anyone in', async (text) => {
  const cwd = tempFolder()
  writeFileSync(join(cwd, 'hubctl.yml'), text)
  expect(await hubctl(['validate-config', '--strict'], { cwd })).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('hubctl.yml:1:1: warning: the file has no settings'),
  })
})

test('hubctl.yaml is read if there is no hubctl.yml, and init does not hide it', async () => {
  const cwd = tempFolder()
  writeFileSync(join(cwd, 'hubctl.yaml'), 'anonymous: {permissions: []}')
  expect((await hubctl(['validate-config'], { cwd })).stdout).toContain('hubctl.yaml is valid')
  expect((await hubctl(['route-test', 't'], { cwd })).stdout).toContain('no client may publish here')
  expect(await hubctl(['init'], { cwd })).toMatchObject({ code: 1, stderr: expect.stringContaining('already exists') })
})
