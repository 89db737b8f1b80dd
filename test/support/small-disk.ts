import { spawnSync } from 'node:child_process'
import { rmSync, statfsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, vi } from 'vitest'
import { startProgram, tempFolder } from './cli.js'

/** For `describe.skipIf(!canMount)`. A private mount needs Linux, with user namespaces allowed. */
export const canMount = spawnSync('unshare', ['-rm', 'mount', '-t', 'tmpfs', 'none', import.meta.dirname]).status === 0

/**
 * A file system of `bytes`, gone when the test ends. Any process may use `folder`, also across restarts:
 * `startServe({ storage: { dir: disk.data } })`. `leave(bytes)` fills or frees it, as another program would.
 */
export async function smallDisk(bytes) {
  const mountPoint = tempFolder()
  const script = `mount -t tmpfs -o size=${bytes} none "$0" && echo mounted && exec sleep 3600`
  const { child, output } = startProgram('unshare', ['-rm', 'sh', '-c', script, mountPoint])
  await vi.waitFor(() => expect(output.stdout).toContain('mounted'), { timeout: 20_000, interval: 10 })
  // The mount is private to that process, and this path leads into its view.
  const folder = `/proc/${child.pid}/root${mountPoint}`
  const filler = join(folder, 'filler')
  const free = () => {
    const { bavail, bsize } = statfsSync(folder)
    return bavail * bsize
  }
  return {
    folder,
    data: join(folder, 'data'),
    free,
    leave(left) {
      rmSync(filler, { force: true })
      writeFileSync(filler, Buffer.alloc(Math.max(0, free() - left)))
    },
  }
}
