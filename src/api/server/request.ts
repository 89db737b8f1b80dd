import type { IncomingMessage } from 'node:http'
import { describeIssues, schemaOf } from '../fields.js'
import type { Call, Operation } from '../operation.js'
import { operations } from '../operations.js'
import { ApiError, CALL_PATH, notFound, type Scope } from '../protocol.js'

type InputFields = Record<string, unknown>

export interface RequestTarget {
  name: string
  operation: Operation
  scope: Scope
  /** The fields that the path and the query give, as text. */
  parameters: URLSearchParams
}

export class WrongMethod extends ApiError {
  constructor(readonly allowed: string[]) {
    super(405, `This path takes ${allowed.join(' or ')}`)
  }
}

const byName = new Map<string, Operation>(Object.entries(operations))
const routes = [...byName].flatMap(([name, operation]) => [
  {
    name,
    operation,
    method: operation.method,
    pattern: new RegExp(`^${operation.path.replace(/{(\w+)}/g, '(?<$1>[^/]+)')}$`),
  },
  { name, operation, method: 'POST', pattern: new RegExp(`^${CALL_PATH}${name.replaceAll('.', '\\.')}$`) },
])

/** The operation that a request is for, or why there is none. */
export function targetOf({ method, url = '' }: IncomingMessage): RequestTarget | ApiError {
  const [path, query] = url.split(/\?(.*)/s)
  const matching = routes.filter(({ pattern }) => pattern.test(path))
  if (matching.length === 0) return notFound('There is no such operation', 'GET /v1/openapi.json lists them.')
  const route = matching.find((each) => each.method === (method === 'HEAD' ? 'GET' : method))
  if (route === undefined) return new WrongMethod(matching.map((each) => each.method))
  // A plus sign is MQTT's wildcard far more often than it is a space.
  const parameters = new URLSearchParams(query?.replaceAll('+', '%2B'))
  const scope = {
    node: parameters.get('node') ?? undefined,
    reach: (['alone', 'part'] as const).find((reach) => reach === parameters.get('reach')),
  }
  for (const name of Object.keys(scope)) parameters.delete(name)
  try {
    for (const [name, text] of Object.entries(route.pattern.exec(path)?.groups ?? {})) {
      parameters.set(name, decodeURIComponent(text))
    }
  } catch {
    return new ApiError(400, 'The path has a broken percent escape', 'Write a percent sign as %25.')
  }
  return { name: route.name, operation: route.operation, scope, parameters }
}

/** The input, from the path, the query and the body. */
export async function inputOf(
  request: IncomingMessage,
  target: RequestTarget,
  maxBytes: number,
): Promise<Pick<Call, 'given' | 'input'>> {
  const given = { ...(await bodyOf(request, maxBytes)), ...fieldsOf(target) }
  const parsed = target.operation.input.safeParse(given)
  if (parsed.success) return { given, input: parsed.data }
  throw new ApiError(400, describeIssues(parsed.error))
}

function fieldsOf({ operation, parameters }: RequestTarget): InputFields {
  if (parameters.size === 0) return {}
  const { properties = {} } = schemaOf(operation.input)
  return Object.fromEntries(
    [...parameters].map(([name, text]) => {
      const schema = properties[name]
      const type = typeof schema === 'object' ? (schema.type ?? schema.anyOf?.[0].type) : undefined
      if (type === 'array') return [name, parameters.getAll(name)]
      if (type === 'boolean' && /^(true|false|)$/.test(text)) return [name, text !== 'false']
      const numeric = (type === 'number' || type === 'integer') && /^-?[\d.]+$/.test(text)
      return [name, numeric ? Number(text) : text]
    }),
  )
}

async function bodyOf(request: IncomingMessage, maxBytes: number): Promise<InputFields> {
  const requireFit = (size: number): void => {
    if (size <= maxBytes) return
    throw new ApiError(413, `The request is larger than ${maxBytes} bytes`, 'The limit follows message.length.max.')
  }
  requireFit(Number(request.headers['content-length'] ?? 0))
  const chunks: Buffer[] = []
  let size = 0
  for await (const chunk of request.iterator({ destroyOnReturn: false })) {
    size += chunk.length
    requireFit(size)
    chunks.push(chunk)
  }
  if (size === 0) return {}
  try {
    const body = JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(Buffer.concat(chunks)))
    if (body !== null && typeof body === 'object' && !Array.isArray(body)) return body
  } catch {
    // The parser's message would quote the body, and is no more helpful than the one below.
  }
  throw new ApiError(400, 'The body is not a JSON object in UTF-8')
}
