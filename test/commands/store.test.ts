import { existsSync, readFileSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { dataFolder, overwrite, populate, startTenant, storeFile } from '../store/support.js'
import { hubctl, tempFolder } from '../support/cli.js'

test('check and backup work beside a running broker', async () => {
  const [dir, copy] = [dataFolder(), dataFolder()]
  await populate(dir)
  await startTenant('hold', dir)
  const check = await hubctl(['store', 'check', '--dir', dir])
  expect(check).toMatchObject({ code: 0, stderr: '' })
  expect(check.stdout).toMatch(/^retained +480 +6\.5 KiB$.*store\.mdb is intact: format 2/ms)
  const backup = await hubctl(['store', 'backup', copy, '--dir', dir, '--json'])
  expect(JSON.parse(backup.stdout)).toMatchObject({ from: dir, to: copy, tables: { bodies: { rows: 4 } } })
  const again = await hubctl(['store', 'backup', copy, '--dir', dir])
  expect(again).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining('never overwrites') })
})

test('the folder comes from --config, or from ./hubctl.yml', async () => {
  const [dir, cwd] = [dataFolder(), tempFolder()]
  await populate(dir)
  const config = join(cwd, 'hubctl.yml')
  writeFileSync(config, `storage: {dir: ${dir}}`)
  for (const run of [
    hubctl(['store', 'check', '--json'], { cwd }),
    hubctl(['store', 'check', '--json', '-c', config]),
  ]) {
    expect(JSON.parse((await run).stdout)).toMatchObject({ ok: true, file: storeFile(dir) })
  }
  expect((await hubctl(['store', 'check', '--config', config, '--dir', dir])).code).toBe(2)
})

test('check exits 1 on damage, and the way out that it names works', async () => {
  const [dir, cwd] = [dataFolder(), tempFolder()]
  await populate(dir)
  overwrite(storeFile(dir), readFileSync(storeFile(dir)).indexOf('body 7 '), Buffer.from('!'))
  const { code, stdout } = await hubctl(['store', 'check', '--dir', dir])
  expect(code).toBe(1)
  expect(stdout).toContain('damage: row 7 of bodies fails its checksum')
  const salvage = await hubctl(stdout.match(/`hubctl (.*)`/)[1].split(' '), { cwd })
  expect(salvage).toMatchObject({ code: 0, stdout: expect.stringContaining('without the damaged rows') })
  expect((await hubctl(['store', 'check', '--dir', 'NEW'], { cwd })).code).toBe(0)
})

test('check reports a truncated file as JSON', async () => {
  const dir = dataFolder()
  await populate(dir)
  truncateSync(storeFile(dir), 10_000)
  const { code, stdout } = await hubctl(['store', 'check', '--dir', dir, '--json'])
  expect(code).toBe(1)
  expect(JSON.parse(stdout)).toMatchObject({ ok: false, problems: [expect.stringContaining('cut short')] })
})

test('a folder with no store is named, and nothing is made', async () => {
  const [dir, copy] = [dataFolder(), dataFolder()]
  const { code, stderr } = await hubctl(['store', 'backup', copy, '--dir', dir])
  expect([code, existsSync(dir), existsSync(copy)]).toEqual([1, false, false])
  expect(stderr).toContain(`There is no store in ${dir}`)
})
