import { JetStreamApiCodes, JetStreamApiError } from '@nats-io/jetstream'
import { AuthorizationError, PermissionViolationError } from '@nats-io/transport-node'
import { messageOf } from '../../text/user-error.js'
import { LoginRefused, Misconfigured, NotClustered, WrongSequence } from './nats.js'

const NOT_CLUSTERED = 10_074
/** By JetStream error code, for the errors that a retry cannot fix. */
const REMEDIES: Record<number, string> = {
  10005:
    'Run as many NATS servers as there are replicas. If they all run, restart the one that `nats server report jetstream` leaves out.',
  10027: 'Let the NATS account have five more streams.',
  10039: 'Enable JetStream for the NATS account.',
  10065: 'Another stream takes subjects under `hubctl.`. Change that stream, or use another NATS account.',
  10113:
    'hubctl sets no limit on its streams. Turn max_bytes_required off for the NATS account, and limit max_file instead.',
}

export function codeOf(error: unknown): number | undefined {
  return error instanceof JetStreamApiError ? error.code : undefined
}

/** Rethrows an error of nats.js as one of the error classes in nats.ts. */
export function translate(error: unknown): never {
  const { name, cause } = error as Error
  const code = codeOf(error) ?? 0
  const message = messageOf(error)
  if (error instanceof AuthorizationError) throw new LoginRefused(message)
  if (code === JetStreamApiCodes.StreamWrongLastSequence) throw new WrongSequence(message)
  if (code === NOT_CLUSTERED) throw new NotClustered(message, 'Remove cluster.replicas, or run NATS as a cluster.')
  if (code in REMEDIES) throw new Misconfigured(message, REMEDIES[code])
  if (error instanceof PermissionViolationError || cause instanceof PermissionViolationError) {
    throw new Misconfigured(
      message,
      'Let the NATS user publish to `hubctl.>` and `$JS.API.>`, and subscribe to `hubctl.>` and `_INBOX.>`. Then restart the node.',
    )
  }
  // nats.js uses this name for any request that has no responder.
  throw name === 'JetStreamNotEnabled' ? new Error('JetStream is off, or has no leader') : error
}
