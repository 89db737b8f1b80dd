import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { codeOf, loginOf, roles } from '../registry/support.js'
import { hubctl, startProgram } from '../support/cli.js'
import { startServe } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { connect, numbers, persistent } from '../support/raw-client.js'

async function start(options) {
  const served = await startServe({ roles }, options)
  return { ...served, run: (line, input) => hubctl([...line.split(' '), '--config', served.file], { input }) }
}

test('a password that is made stands alone on standard output, and outlasts kill -9, as does a ban', async () => {
  const served = await start()
  const added = await served.run('users add d1 --role device')
  expect(added).toMatchObject({ code: 0, stdout: expect.stringMatching(/^p[\da-f]{32}\n$/) })
  expect(await served.run('users add ann --role operator --password -', 'tulips\n')).toMatchObject({
    code: 0,
    stdout: '',
  })
  expect((await served.run('bans add --address 10.1.2.3/16 --for 1h --reason scans')).stdout).toContain(
    '10.1.0.0/16 for 1h',
  )
  served.child.kill('SIGKILL')
  await served.done

  const again = await start({ folder: served.folder })
  expect(again.output.stderr).not.toContain('anyone on this machine')
  const password = added.stdout.trim()
  await connect(again.port, persistent('c', loginOf({ username: 'd1', password })))
  expect(await codeOf(again, loginOf({ username: 'ann', password: 'tulips' }))).toBe(0)
  expect((await again.run('users list')).stdout).toMatch(/ann +operator +scrypt .*\nd1 +device +fast/)
  expect((await again.run('bans list')).stdout).toMatch(/address +10.1.0.0\/16 .* in \d+m.* scans/)
  expect((await again.run('sessions delete --user d1')).stdout).toContain('Deleted 1 session of d1')
  expect(served.output.stderr + again.output.stderr).not.toContain(password)
})

test('an import adds nobody if a late row is bad, and prints the passwords that it made', async () => {
  const served = await start()
  const csv = `\ufeffUsername;Role\r\n${numbers(2500)
    .map((number) => `d${number};\r\n`)
    .join('')}`
  const refused = await served.run('users import - --role device', `${csv}last;devise\r\n`)
  expect(refused).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining('no role devise') })
  expect(await codeOf(served)).toBe(0)
  const { stdout, stderr } = await served.run('users import - --role device', csv)
  expect(stderr).toBe('Imported 2,500 users: 2,500 new\n')
  const [username, password] = stdout.split('\n')[2500].split(',')
  expect(await (await connect(served.port, loginOf({ username, password }))).subscribe('dev/d2499/#')).toBe(1)
})

test.skipIf(lacks('mosquitto_passwd'))("an import takes mosquitto_passwd's file", async () => {
  const served = await start()
  const file = join(served.folder, 'passwd')
  writeFileSync(file, 'ann:tulips\nbob:roses\n')
  await startProgram('mosquitto_passwd', ['-U', file]).done
  expect(readFileSync(file, 'utf8')).not.toContain('roses')
  expect(JSON.parse((await served.run(`users import ${file} --json`)).stdout)).toMatchObject({
    added: 2,
    passwords: [],
  })
  expect(await codeOf(served, loginOf({ username: 'bob', password: 'roses' }))).toBe(0)
})

test("route-test knows a stopped broker's users, and a test file can give a user a role", async () => {
  const served = await start()
  await served.run('users add d1 --role device')
  served.child.kill()
  await served.done
  expect(await served.run('route-test dev/d2/t --user d1')).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('the role device'),
  })
  const file = join(served.folder, 'roles.test.yml')
  const caseOf = (publish, expect) => ({ user: 'new', role: 'device', publish, expect })
  writeFileSync(file, JSON.stringify({ cases: [caseOf('dev/new/t', 'allowed'), caseOf('dev/d1/t', 'denied')] }))
  expect(await served.run(`test ${file}`)).toMatchObject({ code: 0 })
})
