import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { hubctl, tempFolder } from '../support/cli.js'
import { startHub } from '../support/hub.js'

const MESSAGE = '{"type":"message","time":"2027-01-01T00:00:00Z","topic":"t","payload":"x","qos":1,"retain":true}\n'

/** Each kind of file that a command reads: its text, the command, and whether CR alone ends its lines. */
const FILES = [
  ['a config', '# mine\nname: a\n', 'validate-config FILE', true],
  ['users', 'username,password\nann,a-long-secret\n', 'users import FILE --role device --dry-run', true],
  ['retained messages', MESSAGE.repeat(2), 'retained import FILE'],
  ['a recording', MESSAGE.repeat(2), 'replay FILE'],
  ['lines to publish', 'one\ntwo\n', 'pub t --lines --file FILE'],
  [
    'a schema',
    '// mine\nsyntax = "proto3";\nmessage M { int32 a = 1; }\n',
    'pub t {"a":1} --encode protobuf --schema FILE',
  ],
]

async function run(line, content) {
  const file = join(tempFolder(), 'saved')
  writeFileSync(file, content)
  const { code, stdout, stderr } = await hubctl(line.split(' ').map((word) => (word === 'FILE' ? file : word)))
  return { code, said: stdout + stderr }
}

const refusal = (cause) => ({ code: expect.toBeOneOf([1, 2]), said: expect.stringMatching(cause) })

describe('a file as Windows or an old Mac saves it', () => {
  test.each(FILES)('is read or has its fault named: %s', async (_name, text, line, takesCr) => {
    await startHub({ roles: { device: { permissions: [] } } })
    expect(await run(line, Buffer.from(`\ufeff${text}`, 'utf16le'))).toEqual(refusal('is UTF-16'))
    expect(await run(line, text.replaceAll('\n', '\r'))).toMatchObject(
      takesCr ? { code: 0 } : refusal(/carriage returns \(CR\)/),
    )
  })

  test.each(['retained import FILE', 'replay FILE'])('has a quoted number named: %s', async (line) => {
    await startHub()
    expect(await run(line, MESSAGE.replace('"qos":1', '"qos":"1"'))).toEqual(refusal('qos: is in quotes.*write 1'))
  })
})
