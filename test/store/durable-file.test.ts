import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { DurableFile, QUICK_WRITES } from '../../src/store/redo/durable-file.js'
import { tempFolder } from '../support/cli.js'

/** A file whose writes each seem to take `disk.ms`. */
function open(path) {
  const disk = { ms: 0, now: 0 }
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => {
    disk.now += disk.ms
    return disk.now
  })
  const file = new DurableFile(path)
  onTestFinished(() => {
    clock.mockRestore()
    file.close()
  })
  return { file, disk }
}

/** Whether the write ends without the event loop going round. */
async function holdsEventLoop(writing) {
  let ended = false
  const done = writing.then(() => {
    ended = true
  })
  for (let step = 0; step < 100; step++) await undefined
  const held = ended
  await done
  return held
}

test('only a disk that has been quick is written to on the event loop, and only until one write is slow', async () => {
  const path = join(tempFolder(), 'log')
  const { file, disk } = open(path)
  const held = []
  const times = [...Array(40).fill(5), ...Array(QUICK_WRITES + 2).fill(0.1), 300, 0.1, 0.1]
  for (const [index, ms] of times.entries()) {
    disk.ms = ms
    held.push(await holdsEventLoop(file.write(Buffer.from([index]), index)))
  }
  expect(held).toEqual([...Array(40 + QUICK_WRITES).fill(false), true, true, true, false, false])
  expect([...readFileSync(path)]).toEqual([...times.keys()])
})

test.skipIf(process.platform !== 'linux')('a write that fails says so, wherever it is made', async () => {
  const { file } = open('/dev/full')
  for (let count = 0; count < QUICK_WRITES + 2; count++) expect(await file.write(Buffer.from('x'), 0)).toBe(false)
})
