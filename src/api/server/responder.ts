import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http'
import type { Duplex } from 'node:stream'
import type { TokenScope } from '../../config/config.js'
import { ConfigError } from '../../config/diagnostic.js'
import { UserError } from '../../text/user-error.js'
import type { ApiContext } from '../context.js'
import { type Call, type CallHandlers, type Operation, tokenScopeOf } from '../operation.js'
import { ApiError, type FailureBody, JSON_LINES, type Scope } from '../protocol.js'
import { inputOf, targetOf, WrongMethod } from './request.js'
import { ResponseSink } from './response-sink.js'

/** Room in a request body for the fields that accompany a payload of the maximum size. */
const BODY_ALLOWANCE = 1024 * 1024

/** Throws unless the request has a token with that scope, or a wider one. */
export type Guard = (needed: TokenScope, signal: AbortSignal) => Promise<void>

/** What answers the operations: a broker or an observer. */
export interface ApiService<Context> {
  context: Context
  handlersOf(context: Context, call: Call, scope: Scope): CallHandlers<Context> | Promise<CallHandlers<Context>>
  maxPayloadBytes(): number
  reportBug(error: unknown): void
  /** A call that may change something has been answered. `by` says where it came from. */
  called?(call: Call, by: string, failed: boolean): void
}

/** Answers HTTP requests by running operations. */
export class Responder<Context = ApiContext> {
  /** For the control socket, which needs no token. It never listens: it is handed its connections. */
  readonly control: Server = createServer({ keepAliveTimeout: 0 }, (request, response) =>
    this.respond(request, response),
  )
  /** The connections of `control` that came through the socket itself, which only the broker's own user can open. */
  readonly ownUser = new WeakSet<Duplex>()
  private readonly underway = new Map<ServerResponse, AbortController>()
  private readonly remoteStreams = new Set<AbortController>()

  constructor(private readonly service: ApiService<Context>) {}

  async respond(request: IncomingMessage, response: ServerResponse, guard?: Guard): Promise<void> {
    const aborter = new AbortController()
    const { signal } = aborter
    const { context } = this.service
    const by = this.ownUser.has(request.socket) ? 'the control socket' : (request.socket.remoteAddress ?? 'the cluster')
    this.underway.set(response, aborter)
    response.once('close', () => {
      this.underway.delete(response)
      this.remoteStreams.delete(aborter)
      aborter.abort()
    })
    response.setHeader('cache-control', 'no-store').setHeader('x-content-type-options', 'nosniff')
    let call: Call | undefined
    let failed = false
    try {
      const target = targetOf(request)
      if (target instanceof ApiError) await guard?.('metrics', signal)
      else if (!target.operation.open || target.scope.node !== undefined)
        await guard?.(tokenScopeOf(target.operation), signal)
      if (target instanceof ApiError) throw target
      const { name, operation, scope } = target
      if (operation.ownUserOnly && !this.ownUser.has(request.socket)) {
        const fix = "Run the command on the broker's machine, as that user, without --hub."
        throw new ApiError(403, 'Only the user who runs the broker may do this', fix)
      }
      // Base64 makes a payload a third larger.
      const maxBytes = operation.open ? 1024 : 2 * this.service.maxPayloadBytes() + BODY_ALLOWANCE
      const { given, input } = await inputOf(request, target, maxBytes)
      call = { name, operation, given, input, signal }
      const { run, stream } = await this.service.handlersOf(context, call, scope)
      signal.throwIfAborted()
      if (stream && (!run || request.headers.accept?.includes(JSON_LINES))) {
        if (guard) this.remoteStreams.add(aborter)
        const sink = new ResponseSink(response, signal)
        await stream(context, input, sink).finally(() => sink.flush())
        signal.throwIfAborted()
        response.end()
      } else {
        send(response, await run?.(context, input, signal), operation.contentType)
      }
    } catch (error) {
      failed = true
      if (!response.destroyed) fail(response, this.explain(signal.aborted ? signal.reason : error))
    }
    if (call && call.operation.method !== 'GET') this.service.called?.(call, by, failed)
  }

  /** Ends the HTTP streams after a token was revoked, so that their readers must authenticate again. */
  revokeStreams(): void {
    for (const aborter of this.remoteStreams) aborter.abort(new ApiError(503, "The broker's tokens changed"))
  }

  /** Ends all streams. Resolves when every response has been sent. */
  async stop(): Promise<void> {
    const closed = [...this.underway.keys()].map(
      (response) => new Promise((resolve) => response.once('close', resolve)),
    )
    for (const aborter of this.underway.values()) aborter.abort(new ApiError(503, 'The broker stopped'))
    await Promise.all(closed)
  }

  private explain(error: unknown): ApiError {
    if (error instanceof ApiError) return error
    if (error instanceof ConfigError) return new ApiError(422, error.message, error.fix, error.diagnostics)
    if (error instanceof UserError) return new ApiError(422, error.message, error.fix)
    this.service.reportBug(error)
    return new ApiError(500, 'The broker failed to do this because of a bug', 'Its log has the details.')
  }
}

function send(response: ServerResponse, result: unknown, contentType?: Operation['contentType']): void {
  response.setHeader('content-type', contentType ?? 'application/json')
  response.end(contentType && typeof result === 'string' ? result : `${JSON.stringify(result ?? null)}\n`)
}

function fail(response: ServerResponse, error: ApiError): void {
  const { status, message, fix, diagnostics } = error
  const body: FailureBody = { failure: { status, message, fix, diagnostics } }
  if (response.headersSent) return void response.end(`${JSON.stringify(body)}\n`)
  response.statusCode = status
  if (error instanceof WrongMethod) response.setHeader('allow', error.allowed.join(', '))
  if (status === 401) response.setHeader('www-authenticate', 'Bearer')
  // Closing while the client is still writing would hide the response from it, so the rest is read and discarded.
  response.req.resume()
  send(response, body)
}
