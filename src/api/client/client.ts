import type { IncomingMessage } from 'node:http'
import type { Duplex } from 'node:stream'
import { text } from 'node:stream/consumers'
import type { SourceInfo } from '../../observe/source/event-source.js'
import { messageOf, UserError } from '../../text/user-error.js'
import { DUAL_STACK } from '../../transport/dual-stack.js'
import { ApiError, BrokerGone, CALL_PATH, type FailureBody, JSON_LINES, type Scope } from '../protocol.js'
import type { CallName, InputOf, ResultOf, StreamLineOf, StreamName } from './operation-types.js'

/** Never connected to. With a host name here, Node would spend 5 ms checking that it is not an IPv6 address. */
const SOCKET_URL = 'http://127.0.0.1'
const CONNECT_TIMEOUT_MS = 10_000

/** A control socket, an HTTP API, or a node of this broker's cluster. */
export type ApiAddress = { socketPath: string } | { url: string; token?: string } | { name: string; dial(): Duplex }

/** Calls a broker's operations by name. Each call has a connection of its own, so there is nothing to close. */
export class ApiClient {
  constructor(
    readonly address: ApiAddress,
    readonly scope: Scope = {},
    /** Set if an observer answers, rather than a broker. */
    readonly source?: SourceInfo,
  ) {}

  /** Returns a client whose calls the broker relays to that node of its cluster. */
  at(node: string | undefined): ApiClient {
    return new ApiClient(this.address, { node }, this.source)
  }

  /** Returns the result or, for a list, one page. */
  async call<Name extends CallName>(name: Name, input: InputOf<Name>, signal?: AbortSignal): Promise<ResultOf<Name>> {
    const response = await this.request(name, input, 'application/json', signal)
    const body = await text(response).catch((error) => this.rethrow(error, signal))
    return response.headers['content-type'] === 'application/json' ? JSON.parse(body) : (body as ResultOf<Name>)
  }

  /** The lines of a stream, or every row of a list. Aborting ends it quietly; so does leaving the loop. */
  async *stream<Name extends StreamName>(
    name: Name,
    input: InputOf<Name>,
    signal?: AbortSignal,
  ): AsyncGenerator<StreamLineOf<Name>> {
    for await (const lines of this.batches(name, input, signal)) yield* lines
  }

  /** `stream`, with the lines that arrived together in one array. */
  async *batches<Name extends StreamName>(
    name: Name,
    input: InputOf<Name>,
    signal?: AbortSignal,
  ): AsyncGenerator<StreamLineOf<Name>[]> {
    try {
      let partial = ''
      for await (const chunk of (await this.request(name, input, JSON_LINES, signal)).setEncoding('utf8')) {
        const texts: string[] = chunk.split('\n')
        texts[0] = partial + texts[0]
        partial = texts.pop() ?? ''
        const failed = texts.at(-1)?.startsWith('{"failure":{"status":') ? texts.pop() : undefined
        if (texts.length > 0) yield texts.map((line) => JSON.parse(line))
        if (failed) throw errorOf(JSON.parse(failed))
      }
    } catch (error) {
      if (!signal?.aborted) this.rethrow(error)
    }
  }

  /** Every line, in one array. */
  async all<Name extends StreamName>(
    name: Name,
    input: InputOf<Name>,
    signal?: AbortSignal,
  ): Promise<StreamLineOf<Name>[]> {
    const batches: StreamLineOf<Name>[][] = []
    for await (const lines of this.batches(name, input, signal)) batches.push(lines)
    signal?.throwIfAborted()
    return batches.flat(1) as StreamLineOf<Name>[]
  }

  private async request(name: string, input: unknown, accept: string, signal?: AbortSignal): Promise<IncomingMessage> {
    const {
      url = SOCKET_URL,
      token,
      socketPath,
      dial,
    }: Partial<Record<'url' | 'token' | 'socketPath', string> & { dial(): Duplex }> = this.address
    const { request } = await (/^https:/i.test(url) ? import('node:https') : import('node:http'))
    const headers = {
      accept,
      // Keep-alive lets the broker refuse a large body without closing the connection first. This side closes it.
      connection: dial ? 'close' : 'keep-alive',
      'content-type': 'application/json',
      ...(token && { authorization: `Bearer ${Buffer.from(token).toString('latin1')}` }),
    }
    const transport = dial
      ? { createConnection: dial }
      : { socketPath, agent: false, timeout: CONNECT_TIMEOUT_MS, ...DUAL_STACK }
    const options = { method: 'POST', headers, signal, ...transport }
    const query = Object.entries(this.scope).flatMap(([key, value]) =>
      value ? `${key}=${encodeURIComponent(value)}` : [],
    )
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const sent = request(`${url.replace(/\/+$/, '')}${CALL_PATH}${name}?${query.join('&')}`, options, resolve)
      sent.on('timeout', () => sent.socket?.connecting && sent.destroy(new Error('no answer')))
      sent.on('error', reject).end(Buffer.from(JSON.stringify(input)))
    }).catch((error) => this.rethrow(error, signal))
    const type = response.headers['content-type'] ?? ''
    if (response.statusCode === 200 && !type.startsWith('text/html')) return response
    const body = await text(response).catch((error) => this.rethrow(error, signal))
    if (body.startsWith('{"failure":')) throw errorOf(JSON.parse(body))
    throw new UserError(`${url} is not hubctl's API (HTTP ${response.statusCode})`, 'Give the URL of api.listen.')
  }

  private rethrow(error: unknown, signal?: AbortSignal): never {
    signal?.throwIfAborted()
    if (error instanceof UserError) throw error
    if ('socketPath' in this.address) throw new BrokerGone('The broker went away')
    const { code } = error as NodeJS.ErrnoException
    if ('dial' in this.address) {
      const why = code === 'ECONNRESET' ? 'it stopped or does not respond' : messageOf(error)
      throw new BrokerGone(`No answer from node ${this.address.name}: ${why}`, 'See `hubctl cluster status`.')
    }
    const fix = /CERT|SIGNATURE/.test(code ?? '')
      ? 'To trust a private authority, set NODE_EXTRA_CA_CERTS to its PEM file.'
      : 'Check that the broker runs, and that this is the URL of its api.listen.'
    throw new BrokerGone(`No answer from ${this.address.url}: ${messageOf(error).trim() || code}`, fix)
  }
}

function errorOf({ failure: { status, message, fix, diagnostics } }: FailureBody): UserError {
  return status === 503 ? new BrokerGone(message, fix) : new ApiError(status, message, fix, diagnostics)
}
