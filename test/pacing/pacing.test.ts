import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { Cooldown } from '../../src/pacing/cooldown.js'
import { inParallel } from '../../src/pacing/in-parallel.js'
import { Serial } from '../../src/pacing/serial.js'
import { within } from '../../src/pacing/within.js'

beforeEach(() => void vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] }))
afterEach(() => void vi.useRealTimers())

test('within gives the result and leaves no timer, or gives up when the time is over', async () => {
  expect(await within(10, Promise.resolve('done'))).toBe('done')
  expect(vi.getTimerCount()).toBe(0)
  const never = new Promise(() => {})
  const results = Promise.all([within(10, never), within(10, never, () => 'late')])
  vi.advanceTimersByTime(10)
  expect(await results).toEqual([undefined, 'late'])
})

test('a serial task waits for the one before, also if that fails', async () => {
  const serial = new Serial()
  const steps = []
  const failed = serial.run(async () => {
    await new Promise(setImmediate)
    steps.push('first')
    throw new Error('no')
  })
  await serial.run(async () => steps.push('second'))
  expect(steps).toEqual(['first', 'second'])
  await expect(failed).rejects.toThrow('no')
})

test('inParallel starts nothing after a failure, and throws it once the others have ended', async () => {
  const ended = []
  const task = async (item) => {
    if (item === 'bad') throw new Error('no')
    await new Promise(setImmediate)
    ended.push(item)
  }
  await expect(inParallel(['a', 'b', 'c', 'bad', 'never'], 2, task)).rejects.toThrow('no')
  expect(ended).toEqual(['a', 'b', 'c'])
})

test('a cooldown holds back each kind by itself, until its time is over', () => {
  const cooldown = new Cooldown(10)
  expect(['a', 'a', 'b'].map((kind) => cooldown.take(kind))).toEqual([true, false, true])
  vi.advanceTimersByTime(10)
  expect(cooldown.take('a')).toBe(true)
})
