import type { Diagnostic } from '../config/diagnostic.js'
import { UserError } from '../text/user-error.js'

/** Any operation can be called by name: POST its input as JSON to this, followed by the name. */
export const CALL_PATH = '/v1/call/'
export const JSON_LINES = 'application/x-ndjson'

/** The HTTP status when another node should have answered a call, in whole or in part, and did not. */
export const NO_ANSWER = 504

/** The HTTP status of a call that makes no sense for this broker or source, such as one about a cluster. */
export const UNSUPPORTED = 422

/** Selects the node that answers. Every operation takes these in its query string. */
export interface Scope {
  /** The name or id of a node of the asked broker's cluster. */
  node?: string
  /**
   * Set on calls between nodes. `alone`: do not ask other nodes. `part`: also return only this node's part of the
   * answer.
   */
  reach?: 'alone' | 'part'
}

/** The body of an error, and the last line of a stream that failed. */
export interface FailureBody {
  failure: { status: number; message: string; fix?: string; diagnostics?: Diagnostic[] }
}

/** A failure with its HTTP status. Any other UserError that an operation throws becomes a 422. */
export class ApiError extends UserError {
  constructor(
    readonly status: number,
    message: string,
    fix?: string,
    readonly diagnostics?: Diagnostic[],
  ) {
    super(message, fix)
  }
}

export class NoAnswer extends ApiError {
  constructor(nodes: string[], consequence = 'this is not the whole cluster') {
    super(NO_ANSWER, `No answer from node ${nodes.join(', ')}, so ${consequence}`, 'See `hubctl cluster status`.')
  }
}

export const unlessUnsupported = <Result>(answer: Promise<Result>): Promise<Result | undefined> =>
  answer.catch((error) => {
    if (error instanceof ApiError && error.status === UNSUPPORTED) return undefined
    throw error
  })

export const notFound = (message: string, fix?: string): ApiError => new ApiError(404, message, fix)

/** The broker could not be reached, stopped, or went away before its answer was whole. */
export class BrokerGone extends UserError {}
