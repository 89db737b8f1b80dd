import { afterEach, expect, test, vi } from 'vitest'
import { ReadProgress } from '../../src/ui/trace/read-progress.js'

const { isTTY } = process.stderr

afterEach(() => {
  process.stderr.isTTY = isTTY
  vi.restoreAllMocks()
  vi.useRealTimers()
})

test('it counts the events read on a terminal, also before the first, and leaves nothing behind', async () => {
  vi.useFakeTimers()
  process.stderr.isTTY = true
  const write = vi.spyOn(process.stderr, 'write').mockReturnValue(true)
  async function* batches() {
    yield [{}, {}, {}]
  }
  const progress = new ReadProgress('Examining')
  const source = progress.watch({ info: {}, past: batches, summary: batches } as never)
  vi.advanceTimersToNextTimer()
  for await (const lines of source.past({ since: 0, until: 1 })) expect(lines).toHaveLength(3)
  vi.advanceTimersToNextTimer()
  progress.erase()
  vi.runAllTimers()
  expect(write.mock.calls.flat()).toEqual(['\rExamining: 0 events\x1b[K', '\rExamining: 3 events\x1b[K', '\r\x1b[K'])
})
