import { setImmediate } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { MAX_CHECKS_PER_ADDRESS, MAX_WAITING, PasswordChecker } from '../../src/auth/password-checker.js'
import { FORGET_AFTER_MS, FREE_FAILURES, LoginThrottle, MAX_DELAY_MS } from '../../src/auth/throttle.js'

/** A checker of a slow hash that only `good` matches, and a record of its runs. */
function slowHash(threads = 1) {
  const record = { runs: [], running: 0, mostAtOnce: 0 }
  const derive = async (password) => {
    record.runs.push(String(password))
    record.mostAtOnce = Math.max(record.mostAtOnce, ++record.running)
    await setImmediate()
    record.running--
    if (String(password) === 'boom') throw new Error('out of memory')
    return Buffer.from([Number(String(password) === 'good')])
  }
  const stored = { text: 'hash', cost: 1, expected: Buffer.from([1]), derive }
  const checker = new PasswordChecker(threads)
  const check = (password, address = 'a', abandoned = () => false) =>
    checker.check(stored, Buffer.from(password), address, abandoned)
  return { record, check }
}

test('5,000 devices with one password cost one run, and later ones none', async () => {
  const { record, check } = slowHash()
  const answers = await Promise.all(Array.from({ length: 5000 }, (_, n) => check('good', `10.0.${n}`)))
  expect(new Set(answers)).toEqual(new Set([true]))
  expect(check('good')).toBe(true)
  expect(await check('bad')).toBe(false)
  expect(record.runs).toEqual(['good', 'bad'])
})

test.each([1, 3])('%i hashes run at a time, and addresses take turns', async (threads) => {
  const { record, check } = slowHash(threads)
  await Promise.all([...['1', '2', '3', '4', '5', '6'].map((guess) => check(guess)), check('good', 'b')])
  expect(record.mostAtOnce).toBe(threads)
  expect(record.runs.indexOf('good')).toBe(threads + 1)
})

test('nothing runs for a client that left, and a run that fails lets nobody in', async () => {
  const { record, check } = slowHash()
  expect(await Promise.all([check('boom'), check('left', 'a', () => true), check('good')])).toEqual([
    'busy',
    'busy',
    true,
  ])
  expect(record.runs).toEqual(['boom', 'good'])
})

test('the queue is bounded for each address and in total', async () => {
  const { check } = slowHash()
  const waiting = Array.from({ length: 1 + MAX_CHECKS_PER_ADDRESS }, (_, n) => check(`guess ${n}`))
  expect(check('one more')).toBe('busy')
  while (waiting.length < MAX_WAITING) waiting.push(check('good', 'b'))
  expect(check('good', 'c')).toBe('busy')
  expect(await Promise.all(waiting)).not.toContain('busy')
  expect(await check('one more')).toBe(false)
})

test('failures slow their own address more and more, and are forgotten', () => {
  let now = 0
  const throttle = new LoginThrottle(() => now)
  const delays = Array.from({ length: FREE_FAILURES + 5 }, () => {
    throttle.failed({ address: '::ffff:10.0.0.1' })
    return throttle.delayFor({ address: '10.0.0.1' })
  })
  expect(delays).toEqual([0, 0, 0, 0, 125, 250, 500, 1000, MAX_DELAY_MS, MAX_DELAY_MS])
  expect(throttle.delayFor({ address: '10.0.0.2' })).toBe(0)
  now += FORGET_AFTER_MS
  expect(throttle.delayFor({ address: '10.0.0.1' })).toBe(0)
})
