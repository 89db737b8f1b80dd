// Writes the JSON Schema of each API operation's answer, from the TypeScript type of its handler. It is a step of the
// build, so the OpenAPI description cannot differ from the code.
import { statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

const DIST = join(import.meta.dirname, '../dist')
const OPERATIONS = join(DIST, 'src/api/operations.d.ts')
const PROTOCOL = join(DIST, 'src/api/protocol.d.ts')
const OUTPUT = join(DIST, 'response-schemas.json')

// `npx hubctl` builds before every command in a checkout, and this step takes seconds.
const modifiedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0
if (modifiedAt(OUTPUT) > Math.max(modifiedAt(join(DIST, '.tsbuildinfo')), modifiedAt(import.meta.filename)))
  process.exit()

const { default: ts } = await import('typescript')
const { TypeFlags, ObjectFlags, SymbolFlags, SignatureKind } = ts

const program = ts.createProgram([OPERATIONS, PROTOCOL], {
  strict: true,
  module: ts.ModuleKind.NodeNext,
  lib: ['lib.es2023.d.ts'],
  types: ['node'],
})
const checker = program.getTypeChecker()
/** The named types, and the name that each was given. */
const schemas = {}
const names = new Map()

const memberOf = (type, name) => type.getProperty(name) && checker.getTypeOfSymbol(type.getProperty(name))
const signatureOf = (type) => type && checker.getSignaturesOfType(type, SignatureKind.Call)[0]
const isAbsent = (type) => (type.flags & (TypeFlags.Undefined | TypeFlags.Void | TypeFlags.Never)) !== 0
const variantsOf = (type) => (type.isUnion() ? type.types : [type])

function describe(symbol) {
  const text = ts.displayPartsToString(symbol?.getDocumentationComment(checker))
  return text ? { description: text.replace(/\s+/g, ' ') } : {}
}

/** The interface or alias that names a type. One with type arguments does not name it alone. */
function nameSymbolOf(type) {
  if (type.aliasSymbol) return type.aliasTypeArguments ? undefined : type.aliasSymbol
  return type.objectFlags & ObjectFlags.Interface && !type.typeParameters ? type.symbol : undefined
}

function schemaOf(type) {
  const symbol = nameSymbolOf(type)
  if (symbol === undefined) return bodyOf(type)
  if (!names.has(type)) {
    let name = symbol.name
    for (let count = 2; name in schemas; count++) name = `${symbol.name}${count}`
    names.set(type, name)
    // Reserved first, since a type may contain itself.
    schemas[name] = {}
    schemas[name] = { ...describe(symbol), ...bodyOf(type) }
  }
  return { $ref: `#/components/schemas/${names.get(type)}` }
}

/** What `JSON.stringify` makes of a value of this type. */
function bodyOf(type) {
  const { flags } = type
  if (flags & (TypeFlags.Any | TypeFlags.Unknown)) return {}
  if (flags & TypeFlags.NonPrimitive) return { type: 'object' }
  if (flags & TypeFlags.Null || isAbsent(type)) return { type: 'null' }
  if (flags & TypeFlags.Boolean) return { type: 'boolean' }
  if (flags & TypeFlags.BooleanLiteral) return { type: 'boolean', enum: [type === checker.getTrueType()] }
  if (type.isLiteral()) return { type: typeof type.value, enum: [type.value] }
  if (flags & TypeFlags.StringLike) return { type: 'string' }
  if (flags & TypeFlags.NumberLike) return { type: 'number' }
  if (type.isUnion()) return unionOf(type.types.filter((each) => !isAbsent(each)))
  if (checker.isTupleType(type)) return { type: 'array', prefixItems: checker.getTypeArguments(type).map(schemaOf) }
  if (checker.isArrayType(type)) return { type: 'array', items: schemaOf(checker.getTypeArguments(type)[0]) }
  const toJson = signatureOf(memberOf(type, 'toJSON'))
  return toJson ? schemaOf(toJson.getReturnType()) : objectOf(type)
}

/** Literals of one type become one enum. */
function unionOf(types) {
  const choices = []
  for (const schema of types.map(schemaOf)) {
    const same = schema.enum && choices.find((other) => other.enum && other.type === schema.type)
    if (!same) choices.push(schema)
    else if (schema.type === 'boolean') delete same.enum
    else same.enum.push(...schema.enum)
  }
  return choices.length === 1 ? choices[0] : { anyOf: choices }
}

function objectOf(type) {
  const [properties, required] = [{}, []]
  for (const property of checker.getPropertiesOfType(type)) {
    const value = checker.getTypeOfSymbol(property)
    if (signatureOf(value))
      throw new Error(`An operation answers with a ${checker.typeToString(type)}, which is not JSON`)
    const variants = variantsOf(value)
    if (variants.every(isAbsent)) continue
    const present = variants.some(({ flags }) => flags & TypeFlags.Null) ? value : checker.getNonNullableType(value)
    const unknown = value.flags & TypeFlags.Unknown
    properties[property.name] = { ...schemaOf(unknown ? value : present), ...describe(property) }
    if (!(property.flags & SymbolFlags.Optional || unknown || variants.some(isAbsent))) required.push(property.name)
  }
  const others = type.getStringIndexType()
  return { type: 'object', properties, required, ...(others && { additionalProperties: schemaOf(others) }) }
}

/** A handler without a type would be described as answering anything. */
function answerOf(name, type) {
  if (type.flags & (TypeFlags.Any | TypeFlags.Unknown)) throw new Error(`The answer of ${name} has no type`)
  return schemaOf(type)
}

function exported(file, name) {
  return checker.tryGetMemberInModuleExports(name, checker.getSymbolAtLocation(program.getSourceFile(file)))
}

const table = checker.getTypeOfSymbol(exported(OPERATIONS, 'operations'))
const failure = schemaOf(checker.getDeclaredTypeOfSymbol(exported(PROTOCOL, 'FailureBody')))
const answers = {}
for (const { name } of table.getProperties()) {
  const [run, stream] = ['run', 'stream'].map((handler) => signatureOf(memberOf(memberOf(table, name), handler)))
  const sink = stream && checker.getTypeOfSymbol(stream.parameters[2])
  answers[name] = {
    result: run && answerOf(name, checker.getAwaitedType(run.getReturnType())),
    line: sink && answerOf(name, checker.getTypeArguments(sink)[0]),
  }
}
writeFileSync(OUTPUT, JSON.stringify({ answers, failure, schemas }))
