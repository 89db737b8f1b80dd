import { existsSync, readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { dirname, join, resolve } from 'node:path'
import type { NamespaceBase, Type } from 'protobufjs'
import { decodeText, refuseCrLineEnds } from '../../text/encoding.js'
import { andMore } from '../../text/phrases.js'
import { messageOf, UserError } from '../../text/user-error.js'

const MAX_NAMED_TYPES = 8

/** A `.proto` file with its imports, in a form that can be sent to another process. */
export interface ProtoSchema {
  file?: string
  descriptor: object
  /** The full name of the payload's message. */
  type: string
}

/** `typeName` may be left out if the file has only one message. Throws a UserError. */
export function readProtoFile(file: string, typeName?: string): ProtoSchema {
  // Required here, because config checks are synchronous and most configs do not need it.
  const require = createRequire(import.meta.url)
  const protobuf: typeof import('protobufjs') = require('protobufjs')
  const root = new protobuf.Root()
  const bundled = dirname(require.resolve('protobufjs'))
  root.resolvePath = (origin, target) => checkText(origin ? findImport(origin, target, bundled) : target)
  try {
    root.loadSync(resolve(file), { keepCase: true }).resolveAll()
  } catch (error) {
    throw new UserError(`cannot read the schema ${file}: ${messageOf(error)}`)
  }
  const typesIn = (namespace: NamespaceBase): Type[] =>
    namespace.nestedArray.flatMap((child) => [
      ...(child instanceof protobuf.Type ? [child] : []),
      ...(child instanceof protobuf.Namespace || child instanceof protobuf.Type ? typesIn(child) : []),
    ])
  const all = typesIn(root)
  const own = all.filter(({ filename, parent }) => filename === resolve(file) && !(parent instanceof protobuf.Type))
  const exact = all.filter(({ fullName }) => fullName === `.${typeName}` || fullName === typeName)
  const named = exact.length > 0 ? exact : all.filter(({ fullName }) => fullName.endsWith(`.${typeName}`))
  const found = typeName === undefined ? own : named
  if (found.length === 1) return { file, descriptor: root.toJSON(), type: found[0].fullName }
  const names = (found.length > 0 ? found : own).map(({ fullName }) => fullName.slice(1))
  throw new UserError(
    `${file} has ${found.length > 0 ? 'more than one' : 'no'} message${typeName === undefined ? '' : ` called ${typeName}`}`,
    names.length > 0 ? `Give its type: ${andMore(names.slice(0, MAX_NAMED_TYPES), names.length)}.` : undefined,
  )
}

/** protobufjs reads the file itself, and would report these mistakes as bad syntax or not at all. */
function checkText(file: string): string {
  if (existsSync(file)) refuseCrLineEnds(decodeText(readFileSync(file), file), file)
  return file
}

/** An import is relative to the root of its project, which is the importing file's folder or one above it. */
function findImport(origin: string, target: string, bundled: string): string {
  for (let folder = dirname(origin); ; folder = dirname(folder)) {
    if (existsSync(join(folder, target))) return join(folder, target)
    if (folder === dirname(folder)) return join(target.startsWith('google/') ? bundled : dirname(origin), target)
  }
}
