import { chmodSync, existsSync, mkdirSync, readdirSync, rmSync, statSync, symlinkSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { findBroker } from '../../../src/api/client/discovery.js'
import { hubctl, tempFolder } from '../../support/cli.js'
import { startHub, startServe } from '../../support/hub.js'

function useRuntimeFolder(folder = tempFolder()) {
  vi.stubEnv('HUBCTL_RUNTIME_DIR', folder)
  onTestFinished(() => vi.unstubAllEnvs())
  return join(folder, `hubctl-${process.getuid()}`)
}

test('a command finds the broker from any folder, whatever XDG_RUNTIME_DIR and TMPDIR say', async () => {
  await startServe({ name: 'edge' }, { env: { XDG_RUNTIME_DIR: tempFolder(), TMPDIR: tempFolder() } })
  const { stdout } = await hubctl(['status', '--json'], { cwd: tempFolder(), env: { XDG_RUNTIME_DIR: undefined } })
  expect(JSON.parse(stdout).name).toBe('edge')
})

test('with no broker a command says how to start one', async () => {
  expect(await hubctl(['status'])).toMatchObject({
    code: 1,
    stdout: '',
    stderr: expect.stringContaining('hubctl serve'),
  })
})

test('of several brokers, --config picks one, also through a link; without it they are listed', async () => {
  const [one, two] = await Promise.all([startServe({ name: 'one' }), startServe({ name: 'two' })])
  const unclear = await hubctl(['status'])
  expect(unclear.code).toBe(1)
  for (const text of [one.file, two.file, one.url, '--config']) expect(unclear.stderr).toContain(text)
  const cwd = tempFolder()
  symlinkSync(two.file, join(cwd, 'link.yml'))
  expect((await hubctl(['status', '-c', 'link.yml'], { cwd })).stdout).toContain('running as two')
  expect((await hubctl(['status', '-c', 'other.yml'], { cwd })).stderr).toContain('No broker is serving other.yml')
})

test("a killed broker's socket is ignored, and removed by the next start", async () => {
  const folder = useRuntimeFolder()
  const killed = await startServe()
  killed.child.kill('SIGKILL')
  await killed.done
  expect(readdirSync(folder)).toHaveLength(1)
  expect(await findBroker({})).toBeUndefined()
  const { hub } = await startHub()
  expect(readdirSync(folder).map((name) => join(folder, name))).toEqual([hub.api.socketPath])
  expect(statSync(folder).mode & 0o777).toBe(0o700)
  await hub.stop()
  expect(readdirSync(folder)).toEqual([])
})

test.each([
  ['open to other users', (folder) => [mkdirSync(folder), chmodSync(folder, 0o777)]],
  ['a link', (folder) => symlinkSync(tempFolder(), folder)],
])('a folder that is %s is not used, and the broker keeps running', async (fault, prepare) => {
  const folder = useRuntimeFolder()
  prepare(folder)
  const { logged } = await startHub()
  expect(readdirSync(folder)).toEqual([])
  expect(logged.join('')).toContain(fault)
})

test('a socket in a folder that others can write is not trusted', async () => {
  const folder = useRuntimeFolder()
  await startHub()
  chmodSync(folder, 0o777)
  expect(await findBroker({})).toBeUndefined()
})

test("a folder of another user's is not used", async () => {
  useRuntimeFolder()
  const getuid = vi.spyOn(process, 'getuid').mockReturnValue(process.getuid() + 1)
  onTestFinished(() => getuid.mockRestore())
  expect((await startHub()).logged.join('')).toContain('belongs to another user')
})

test("a runtime folder too long for a socket's path still works", async () => {
  useRuntimeFolder(join(tempFolder(), 'long'.repeat(40)))
  const { hub } = await startHub()
  onTestFinished(() => rmSync(dirname(hub.api.socketPath), { recursive: true }))
  expect(existsSync(hub.api.socketPath)).toBe(true)
  expect(await findBroker({})).toBeDefined()
})

test('a socket that was deleted is made again', async () => {
  const folder = useRuntimeFolder()
  const { reload } = await startHub()
  rmSync(folder, { recursive: true })
  await reload({})
  expect(await findBroker({})).toBeDefined()
})
