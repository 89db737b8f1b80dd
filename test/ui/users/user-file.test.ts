import { createHash } from 'node:crypto'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { fastHash, generatePassword } from '../../../src/auth/password.js'
import { looksRandom, randomLengths } from '../../../src/registry/imported-users.js'
import { UserError } from '../../../src/text/user-error.js'
import { csvRows } from '../../../src/ui/users/csv-rows.js'
import { readUserFile } from '../../../src/ui/users/user-file.js'

const HASH = fastHash('secret')
const USERS = [
  { username: 'user1', password: 'a,b;"c"', role: 'device' },
  { username: '007', hash: HASH },
  { username: 'zoë' },
]
const CLEAN = `username,password,role\nuser1,"a,b;""c""",device\n007,${HASH},\nzoë,,\n`

test.each([
  CLEAN,
  CLEAN.replaceAll('\n', '\r\n'),
  CLEAN.replaceAll('\n', '\r'),
  `Meters of the "north\n\n${CLEAN},,\n\n`,
  `sep=;\r\n"Role";"User Name";"PASSWORD";Site\ndevice;user1;"a,b;""c""";x\n;007;${HASH};\n;zoë;;`,
  `user\tplain\thash\trole\nuser1\ta,b;"c"\t\tdevice\n007\t\t${HASH}\nzoë\t\n`,
  `name, username, password, role\nAnn, user1 , "a,b;""c""" , device\n, 007, ${HASH}\n, zoë\n`,
])('%j holds the same users', (text) => {
  expect(readUserFile(text).users).toEqual(USERS)
})

test('a Mosquitto file may have comments, hashes and plain text', () => {
  const { users } = readUserFile(`# users\r\nuser:${HASH}\r\n\r\nann:pass:word\r\n`)
  expect(users).toEqual([
    { username: 'user', hash: HASH },
    { username: 'ann', password: 'pass:word' },
  ])
})

test.each([
  ['user1,hunter2\nuser2,hunter2', 'line 1 is neither a header'],
  ['username,password\na,"x\ny"\nb,hunter2\na,hunter2', 'line 5 has a again, after line 2'],
  ['username,password\n,hunter2', 'line 2: the user name is empty'],
  ['username,password\na,hunter2,more', 'line 2 has 3 cells'],
  ['username,password\na,hunter2\nExported on Monday', 'line 3 has 1 cell'],
  ['username,password\na,"hunter2', 'line 2 has a quote'],
  ['username,password\n3.52099E+14,hunter2', 'rounded a long number'],
  ['username,password\na,$7$101$hunter2', 'looks like a hash'],
  ['username,password,Password\na,b,c', 'two columns'],
])('%j is refused, without its password', (text, message) => {
  expect(() => readUserFile(text)).toThrow(message)
  expect(() => readUserFile(text)).not.toThrow('hunter2')
})

test('what may be misread is pointed out', () => {
  const { notes } = readUserFile(`username,password,roel\na,${'ab'.repeat(32)},device`)
  expect(notes).toEqual(['Ignored the column roel.', expect.stringContaining('64 hex digits')])
})

const text = (...units) => fc.string({ unit: fc.constantFrom('a', ' ', ',', ';', '"', '\r', '\n', ':', ...units) })

test('any cells are read back from CSV', () => {
  const rows = fc.array(fc.array(text(), { minLength: 1 }))
  const readBack = fc.property(rows, (cells) => {
    const csv = cells.map((row) => row.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(',')).join('\r\n')
    expect([...csvRows(csv, ',')].map((row) => row.cells)).toEqual(cells)
  })
  fc.assert(readBack, { seed: 1, numRuns: 500 })
})

test('any text gives users or a clear error', () => {
  const reads = fc.property(text('username', 'password', '\t', '|', '$', HASH), (file) => {
    try {
      return readUserFile(file).users.every(({ username }) => username !== '')
    } catch (error) {
      return error instanceof UserError
    }
  })
  fc.assert(reads, { seed: 1, numRuns: 5000 })
})

test("only a machine's password is taken for random", () => {
  const random = [generatePassword(), '0f8fad5b-d9cb-469f-a165-70867728950e', 'q7Zt0bXw9LmA4sKd2VhY8w==']
  const chosen = [
    'x7Kp2m',
    'correct horse battery staple',
    'CorrectHorseBatteryStaple9',
    '12345678901234567890',
    'Password-for-meter-00017',
  ]
  expect([...random, ...chosen].filter((password) => looksRandom(password))).toEqual(random)
})

test('shorter ones are random if a file has many like them', () => {
  const many = (passwordOf) => Array.from({ length: 200 }, (_, index) => passwordOf(String(1000 + index)))
  const random = (encoding, length) =>
    many((seed) => createHash('sha256').update(seed).digest(encoding).slice(0, length))
  const passwords = [
    ...random('base64', 16),
    ...random('hex', 18),
    ...random('hex', 8),
    ...many((id) => `Meter-secret-${id}`),
  ]
  expect(randomLengths(passwords)).toEqual(new Set([16, 18]))
})
