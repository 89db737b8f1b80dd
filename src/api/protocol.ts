import type { Diagnostic } from '../config/diagnostic.js'
import { UserError } from '../text/user-error.js'

/** Any operation can be called by name: POST its input as JSON to this, followed by the name. */
export const CALL_PATH = '/v1/call/'
export const JSON_LINES = 'application/x-ndjson'

/** The body of an error, and the last line of a stream that failed. */
export interface Failure {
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

export const notFound = (message: string, fix?: string): ApiError => new ApiError(404, message, fix)

/** The broker could not be reached, stopped, or went away before its answer was whole. */
export class BrokerGone extends UserError {}
