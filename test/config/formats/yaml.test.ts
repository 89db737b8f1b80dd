import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { dump } from 'js-yaml'
import { expect, onTestFinished, test, vi } from 'vitest'
import { ROOT } from '../../support/cli.js'
import { configOf, diagnose, findings, mutationsOf, SEEDED } from '../support.js'

const withPassword = (written) => `principals:\n  - username: a\n    password: ${written}\n`
const PLANT = readFileSync(join(ROOT, 'fixtures/configs/plant.yml'), 'utf8')

test.each(['000123', '1e5', '0x1F', '1.10', 'True', '123456789012345678901234'])(
  'the password %s keeps its spelling',
  (text) => {
    expect(configOf(withPassword(text)).principals[0].password).toBe(text)
  },
)

test("a plugin's options have YAML's types", () => {
  const { plugins } = configOf('plugins: [{module: audit, options: {rate: 1.50, on: true, deep: [{n: 0x10, s: "1"}]}}]')
  expect(plugins[0].options).toEqual({ rate: 1.5, on: true, deep: [{ n: 16, s: '1' }] })
})

test.each(['#hunter2', '', '~', '&hunter2', "''"])(
  'the password "%s" does not make a certificate principal',
  (text) => {
    expect(diagnose(withPassword(text))).toMatchObject([{ severity: 'error', key: 'principals[0].password', line: 3 }])
  },
)

test('a password that YAML cuts short draws a warning, and one with a comment does not', () => {
  expect(findings(withPassword('ab #cd')).join()).toContain('not part of this password')
  expect(findings(withPassword('&ab cd')).join()).toContain('not part of this password')
  expect(findings(withPassword('ab # cd')).join()).not.toContain('not part of this password')
})

test.each([
  ...['*hunter2', '!hunter2', '!hunter2!x y', '!<hunter2', '"hunter2', '"hunter2\\q"', '[hunter2]', '{hunter2}'].map(
    withPassword,
  ),
  ...['hunter2: x', '@hunter2', '$7$hunter2', '%hunter2'].map(withPassword),
  'principals: [{username: a, password:hunter2}]',
  'principals: [{username: a, password: x,hunter2}]',
  'principals: [a:hunter2]',
  "bridges: [{name: b, url: 'mqtt://me:hunter2@host'}]",
  "cluster: {name: c, nats: ['nats://me:hunter2@host']}",
  "api: {listen: 'http://127.0.0.1:1', tokens: hunter2}",
])('an error never quotes the password in %j', (yaml) => {
  const diagnostics = diagnose(yaml)
  expect(diagnostics.map(({ severity }) => severity)).toContain('error')
  expect(JSON.stringify(diagnostics)).not.toContain('hunter2')
})

test.each(['deny: #', 'deny:\n        - #', 'deny: [#]', 'deny: [a, #]'])(
  'an unquoted # is explained in %j',
  (line) => {
    const [first] = diagnose(`anonymous:\n  permissions:\n    - action: sub\n      ${line}\n`)
    expect(first).toMatchObject({ severity: 'error', fix: expect.stringContaining("write '#'") })
  },
)

test('tabs, repeated keys and a second document are named', () => {
  expect(diagnose('sys:\n\tinterval: 1s\n')[0].fix).toBe('Indent with spaces, not tabs.')
  expect(diagnose('name:\u00a0a\nlisten: []\n')[0].fix).toContain('no-break space')
  expect(diagnose('name: a\n\nname: b\n')).toMatchObject([{ line: 3, message: 'this key is already given on line 1' }])
  expect(diagnose('name: a\n---\nname: b\n')).toMatchObject([{ line: 3, message: expect.stringContaining('second') }])
})

test.each(['', '# nothing\n', '---\n', 'principals:\n# - username: a\n', '---\nname: hubctl\n---\n'])(
  '%j is all defaults',
  (yaml) => {
    expect(configOf(yaml)).toEqual(configOf('{}'))
  },
)

test('merge keys fill in what is not written, and a rule keeps the line of its anchor', () => {
  const { principals } = configOf(`x-base: &base
  password: shared
  permissions: [{action: pub, permit: [a]}]
principals:
  - {<<: *base, username: one}
  - {username: two, password: own, <<: [*base]}`)
  expect(principals).toMatchObject([
    { password: 'shared', line: 5, permissions: [{ filter: 'a', line: 3 }] },
    { password: 'own', line: 6, permissions: [{ filter: 'a', line: 3 }] },
  ])
})

test('alias bombs, aliases to themselves and deep nesting are refused', () => {
  const levels = Array.from({ length: 30 }, (_, n) => `x-${n + 1}: &a${n + 1} [${Array(9).fill(`*a${n}`).join(', ')}]`)
  expect(findings(`x-0: &a0 [boom]\n${levels.join('\n')}`)).toEqual([expect.stringContaining('aliases expand')])
  expect(findings('listen: &a [*a]')).toEqual([expect.stringContaining('no anchor')])
  expect(findings(`listen: ${'['.repeat(100_000)}`)).toEqual([expect.stringMatching(/nesting|depth/i)])
})

test('{{.NAME}} reads the environment, and is never itself a password', () => {
  vi.stubEnv('HUBCTL_TEST_SECRET', "it's: #1")
  onTestFinished(() => vi.unstubAllEnvs())
  expect(configOf(withPassword("'{{.HUBCTL_TEST_SECRET}}'")).principals[0].password).toBe("it's: #1")
  expect(() => configOf(withPassword("'{{.HUBCTL_TEST_UNSET}}'"))).toThrow('HUBCTL_TEST_UNSET is not set')
  expect(() => configOf(withPassword('{{.HUBCTL_TEST_SECRET}}'))).toThrow('needs quotes')
})

test('__proto__ is only an unknown key', () => {
  expect(findings('__proto__: {name: x}\nconstructor: 1')).toEqual([
    'error __proto__: is not a known key',
    'error constructor: is not a known key',
  ])
})

test('any JSON that js-yaml writes is read back the same', () => {
  fc.assert(
    fc.property(fc.jsonValue({ maxDepth: 3 }), (value) => {
      fc.pre(!/\{\{|<</.test(JSON.stringify(value)))
      const options = { value: JSON.parse(JSON.stringify(value)) }
      expect(configOf(dump({ plugins: [{ module: 'p', options }] })).plugins[0].options).toEqual(options)
    }),
    SEEDED,
  )
})

test('a damaged file loads or gets diagnostics with positions, and never an exception', () => {
  const pieces = [...'#&*!:-[]{},\'"\n\t%|>?', '<<: ', '{9}', '{{.', '+/', '\n  - ', '~', '\n---\n', '$', '\u0085']
  fc.assert(
    fc.property(mutationsOf(PLANT, pieces), (yaml) => {
      for (const { line, column } of diagnose(yaml)) expect(Math.min(line, column)).toBeGreaterThan(0)
    }),
    { ...SEEDED, numRuns: 2000 },
  )
})
