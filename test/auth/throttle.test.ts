import { expect, test } from 'vitest'
import { FREE_FAILURES, FREE_USERS, LoginThrottle, MAX_DELAY_MS } from '../../src/auth/throttle.js'

const at = (username, clientId) => ({ address: '10.0.0.1', username, clientId })

function after(count, visitorOf) {
  const throttle = new LoginThrottle(() => 0)
  throttle.succeeded(at('fleet', 'regular'))
  for (let index = 0; index < count; index++) throttle.failed(visitorOf(index))
  return (...names) => throttle.delayFor(at(...names))
}

test('a device that keeps failing slows only itself, even under a shared login', () => {
  const delay = after(1000, () => at('fleet', 'bad'))
  expect([delay('fleet', 'bad'), delay('fleet', 'new'), delay('other', 'new')]).toEqual([MAX_DELAY_MS, 0, 0])
})

test('a guesser who changes client ids is slowed, but not other users or known clients', () => {
  const delay = after(FREE_FAILURES + 100, (index) => at('fleet', `id${index}`))
  expect([delay('fleet', 'next'), delay('fleet', 'regular'), delay('other', 'new')]).toEqual([MAX_DELAY_MS, 0, 0])
})

test('a guesser who changes user names is slowed, but not known clients', () => {
  const delay = after(FREE_USERS + 5, (index) => at(`user${index}`, 'c'))
  expect([delay('next', 'c'), delay('fleet', 'regular')]).toEqual([MAX_DELAY_MS, 0])
})

test("a known client's id buys no free guesses", () => {
  expect(after(20, () => at('fleet', 'regular'))('fleet', 'regular')).toBe(MAX_DELAY_MS)
})
