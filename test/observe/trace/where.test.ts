import fc from 'fast-check'
import { expect, it } from 'vitest'
import { parseWhere } from '../../../src/observe/trace/where.js'
import { valueOfText } from '../../../src/payload/formats/json.js'
import { UserError } from '../../../src/text/user-error.js'

function testOf(condition) {
  const { holds } = parseWhere(condition)
  return (payload) => holds(valueOfText(payload))
}

const PAYLOAD = '{"temp":31.5,"raw":"7","state":"on","ok":true,"no":null,"tags":["a",2],"meta":{"room":"the lab"}}'

it.each([
  ['temp > 30', true],
  ['temp>31.5', false],
  ['.temp >= 31.5 && temp <= 3.15e1', true],
  ['raw == 7', true],
  ['raw < 10', true],
  ['state = on', true],
  ['state != "on"', false],
  ["meta.room ~ 'lab'", true],
  ['tags[1] == 2 AND tags ~ a', true],
  ['ok == true and no == null', true],
  ['ok and not missing', true],
  ['missing != 1', false],
  ['state > 1 or state < 1', false],
  ['ok or ok and missing', true],
  ['(ok or ok) and missing', false],
  ['!(temp < 0)', true],
  ['constructor or __proto__ or meta.toString or state.length', false],
])('%s is %s', (condition, expected) => {
  expect(testOf(condition)(PAYLOAD)).toBe(expected)
})

it.each([
  ['Motor Current < 0 and pm2.5 == 12', true],
  ['"Motor Current" == -12', true],
  ["'pm2.5' > 12", false],
  ['."Motor Current" and ["pm2.5"]', true],
  ['air."pm2.5" == 3 and air["pm2.5"] == 3 and air.pm2.5 == 3 and "air"."pm2.5" == 3', true],
  ['Node Control/Rebirth == true', true],
  ['"Oil (bar)".now > 1', true],
  ['id == 18446744073709551615', true],
  ['id == 18446744073709551614', false],
  ['id > 18446744073709551614 and id > 1e19 and id ~ 551615', true],
])('with names that have spaces or dots, %s is %s', (condition, expected) => {
  const names = '"Motor Current":-12,"pm2.5":12,"air":{"pm2.5":3},"Node Control/Rebirth":true,"Oil (bar)":{"now":2}'
  expect(testOf(condition)(`{${names},"id":18446744073709551615}`)).toBe(expected)
})

it('takes . for the whole payload, and reads JSON behind a byte order mark', () => {
  expect(['31', ' 29\r\n', 'hot'].map(testOf('. > 30'))).toEqual([true, false, false])
  expect(['ON', '"ON"', 'OFF'].map(testOf('. == ON'))).toEqual([true, true, false])
  expect(testOf('a == 1')('\ufeff{"a":1}')).toBe(true)
})

it.each([
  ['', 'ends where it needs a field'],
  ['temp 30', 'has 30 where it needs "and", "or" or its end'],
  ['(a > 1', 'ends where it needs ")"'],
  ['a == "open', 'cannot be read from: "open'],
  ['a..b', 'has a..b where it needs a field'],
  ['process.exit(1)', 'has ( where'],
  [`${'('.repeat(40)}a${')'.repeat(40)}`, 'nested more than 32 deep'],
  ['a or '.repeat(300), 'longer than 1000'],
])('refuses %s', (condition, cause) => {
  expect(() => parseWhere(condition)).toThrow(cause)
})

it('refuses any text with a UserError, or else answers for any payload', () => {
  const pieces = fc.constantFrom(
    ...'a . [0] [ ( ) ! not and or && | == < ~ 1 -2.5 null " \' \\ __proto__'.split(' '),
    ' ',
    ' ',
  )
  const conditions = fc.oneof(fc.string({ unit: 'binary' }), fc.string({ unit: pieces, maxLength: 8 }))
  const property = fc.property(conditions, fc.oneof(fc.json(), fc.string()), (condition, payload) => {
    let test = (_payload) => false
    try {
      test = testOf(condition)
    } catch (error) {
      expect(error).toBeInstanceOf(UserError)
    }
    expect(test(payload)).toBeTypeOf('boolean')
  })
  fc.assert(property, { seed: 1, numRuns: 5000 })
})

it('agrees with JavaScript on nested conditions', () => {
  const operators = { '<': (a, b) => a < b, '>=': (a, b) => a >= b, '==': (a, b) => a === b, '!=': (a, b) => a !== b }
  const small = fc.integer({ min: -2, max: 2 })
  const { condition } = fc.letrec((tie) => ({
    condition: fc.oneof(
      { maxDepth: 4 },
      fc
        .tuple(fc.constantFrom('x', 'y'), fc.constantFrom(...Object.keys(operators)), small)
        .map(([field, operator, value]) => [
          `${field}${operator}${value}`,
          (data) => operators[operator](data[field], value),
        ]),
      tie('condition').map(([text, holds]) => [`not ${text}`, (data) => !holds(data)]),
      fc
        .tuple(tie('condition'), tie('condition'))
        .map(([a, b]) => [`(${a[0]} and ${b[0]})`, (data) => a[1](data) && b[1](data)]),
      fc
        .tuple(tie('condition'), tie('condition'))
        .map(([a, b]) => [`(${a[0]}||${b[0]})`, (data) => a[1](data) || b[1](data)]),
    ),
  }))
  const agrees = ([text, holds], data) => testOf(text)(JSON.stringify(data)) === holds(data)
  fc.assert(fc.property(condition, fc.record({ x: small, y: small }), agrees), { seed: 2, numRuns: 1000 })
})
