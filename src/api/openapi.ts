import { createRequire } from 'node:module'
import { version } from '../version.js'
import { schemaOf } from './fields.js'
import type { Operation } from './operation.js'
import { JSON_LINES } from './protocol.js'

/** What bin/write-response-schemas.js derives from the handlers' types, as a step of the build. */
interface ResponseSchemas {
  answers: Record<string, { result?: object; line?: object }>
  failure: object
  schemas: Record<string, object>
}

const NODE = {
  name: 'node',
  in: 'query',
  required: false,
  schema: { type: 'string' as const, description: 'Have this node of the cluster answer.' },
}

export function describeApi(operations: Record<string, Operation>): object {
  const { answers, failure, schemas }: ResponseSchemas = createRequire(import.meta.url)('#response-schemas')
  const paths: Record<string, Record<string, object>> = {}
  for (const [name, operation] of Object.entries(operations)) {
    paths[operation.path] = {
      ...paths[operation.path],
      [operation.method.toLowerCase()]: describe(name, operation, answers[name]),
    }
  }
  return {
    openapi: '3.1.0',
    info: { title: 'hubctl', version: version() },
    security: [{ token: [] }],
    paths,
    components: {
      schemas,
      securitySchemes: { token: { type: 'http', scheme: 'bearer' } },
      responses: {
        failure: { description: 'The request failed', content: { 'application/json': { schema: failure } } },
      },
    },
  }
}

function describe(name: string, operation: Operation, { result, line }: ResponseSchemas['answers'][string]): object {
  const { method, path, summary, open, run, stream, contentType = 'application/json' } = operation
  const { properties = {}, required = [] } = schemaOf(operation.input)
  const inPath = (field: string): boolean => path.includes(`{${field}}`)
  const inBody = (field: string): boolean => method === 'POST' && !inPath(field)
  const fields = Object.entries(properties)
  const body = fields.filter(([field]) => inBody(field))
  const schema = { type: 'object', properties: Object.fromEntries(body), required: required.filter(inBody) }
  const preEncoded = operation.contentType === 'application/json'
  const description =
    run && stream ? `One page, or with Accept: ${JSON_LINES} every row` : run ? 'The result' : 'One JSON value a line'
  return {
    operationId: name,
    summary,
    tags: [name.split('.')[0]],
    security: open && [],
    parameters: fields
      .filter(([field]) => !inBody(field))
      .map(([field, each]) => ({
        name: field,
        in: inPath(field) ? 'path' : 'query',
        required: required.includes(field),
        schema: each,
      }))
      .concat(NODE),
    requestBody: body.length > 0 ? { content: { 'application/json': { schema } } } : undefined,
    responses: {
      200: {
        description,
        content: {
          ...(run && { [contentType]: { schema: preEncoded ? { type: 'object' } : result } }),
          ...(stream && { [JSON_LINES]: { schema: line } }),
        },
      },
      default: { $ref: '#/components/responses/failure' },
    },
  }
}
