import { execFileSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describePayload } from '../../src/observe/trace/content.js'
import { PayloadDecoder } from '../../src/payload/decoder.js'
import { tempFolder } from '../support/cli.js'

/** A message as a trace gives it. */
export const messageOf = (bytes, more = {}) => ({
  topic: 't',
  ...describePayload(Buffer.from(bytes), Buffer.from(bytes).length),
  ...more,
})

/** `format` is a name, a choice with a schema, or undefined to let the decoder choose. */
export async function decode(bytes, format = undefined, more = {}) {
  const message = messageOf(bytes, more)
  await new PayloadDecoder({ forced: typeof format === 'string' ? { format } : format }).decodeAll([message])
  return message
}

export function protoFile(source) {
  const file = join(tempFolder(), 'test.proto')
  writeFileSync(file, source)
  return file
}

/** `action` is such as `--encode=acme.Reading`. */
export const protoc = (file, action, input) =>
  execFileSync('protoc', [action, `--proto_path=${join(file, '..')}`, file], { input })

/** Runs Debian's Python, which has the modules. `data` holds the bytes of the input. */
export const python = (script, input = '') =>
  execFileSync('/usr/bin/python3', ['-c', `import sys\ndata = sys.stdin.buffer.read()\n${script}`], { input })
