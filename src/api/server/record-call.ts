import type { ApiContext } from '../context.js'
import type { Call } from '../operation.js'

/** These change nothing, or are recorded as a message or a reload. */
const UNRECORDED = /^(publish|reload|payloads\.decode|cluster\.backup\.read)$/
/** Only these fields of an input are recorded, so that no password or payload can be. */
const SUBJECTS = ['name', 'operation', 'username', 'user', 'address', 'listener', 'node', 'filter', 'topic']

/** Notes in the recording what an operator did. */
export function recordCall({ recorder }: ApiContext, { name, input }: Call, by: string, failed: boolean): void {
  if (UNRECORDED.test(name)) return
  const textOf = (field: string): string | undefined => (typeof input[field] === 'string' ? input[field] : undefined)
  recorder.note({
    type: 'operation',
    operation: name,
    clientId: textOf('clientId') ?? textOf('client'),
    subject: SUBJECTS.flatMap((field) => textOf(field) ?? []).join(' ') || undefined,
    by,
    failed: failed || undefined,
  })
}
