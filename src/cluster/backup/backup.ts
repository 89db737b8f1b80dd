import type { Entry } from '../../auth/registry/entries.js'
import { Registry } from '../../auth/registry/registry.js'
import { type Broker, newQueueId, QueueCursor, type Session } from '../../broker/index.js'
import { Message } from '../../broker/model/message.js'
import { encodeRecord, readRecord } from '../../broker/model/record.js'
import type { Write } from '../../broker/ports/store.js'
import { BatchWriter } from '../forwarding/batch.js'
import type { SessionSnapshot } from '../forwarding/protocol.js'
import { importPage, importSnapshot, snapshotOf, writeSlot } from '../handover/session-transfer.js'
import { type BrokerSettings, buildRows } from './row-builder.js'

// A cluster backup is a single broker's store that holds all of the cluster's sessions, retained messages, users and bans.

const PAGE_BYTES = 256 * 1024

/** Bytes are in base64. Each session is a `session` line, its `page` lines, and an `end` line. */
export type BackupLine =
  | { type: 'session'; dossier: SessionSnapshot; will?: { record: string; delay: number; dueAt: number } }
  | { type: 'page'; bytes: string }
  /** `whole` is false if the session moved or ended while it was read. */
  | { type: 'end'; clientId: string; whole: boolean }
  | { type: 'retained'; record: string }
  /** A user or a ban. */
  | { type: 'registry'; entry: Entry }

/** A snapshot of a stored session that stays in use. A connected client's will is left out, because it is not due. */
export async function* sessionLines(broker: Broker, session: Session): AsyncGenerator<BackupLine> {
  const { will, clientId } = session
  const cursor = new QueueCursor(broker, session)
  const due = will?.dueAt && {
    record: encodeRecord(will.toMessage()).toString('base64'),
    delay: will.delay,
    dueAt: will.dueAt,
  }
  yield { type: 'session', dossier: snapshotOf(session), will: due || undefined }
  const writer = new BatchWriter()
  while (cursor.slot !== 0) {
    if (cursor.seek()) {
      writeSlot(writer, broker.backlog.slots, cursor.slot, cursor.message)
      cursor.advance()
    } else if (cursor.slot !== 0) await cursor.load()
    if (writer.size >= PAGE_BYTES || cursor.slot === 0) yield { type: 'page', bytes: writer.take().toString('base64') }
  }
  yield { type: 'end', clientId, whole: !session.ended }
}

/** Converts backup lines to the rows of a store. */
export function rowsOf(settings: BrokerSettings, lines: AsyncIterable<BackupLine>): AsyncGenerator<Write[]> {
  const messageOf = (record: string): Message => readRecord(Buffer.from(record, 'base64'), 0, new Message())
  const registry = new Registry()
  let session: Session
  return buildRows(settings, lines, (broker, line) => {
    if (line.type === 'retained') broker.retained.replicate(messageOf(line.record))
    else if (line.type === 'registry') {
      const row = registry.merge(line.entry)
      if (row) broker.journal.put(row.table, row.key, row)
    } else if (line.type === 'page') importPage(broker, session, Buffer.from(line.bytes, 'base64'))
    else if (line.type === 'session') {
      session = importSnapshot(broker, withoutClusterIds(line.dossier))
      if (line.will === undefined) return
      broker.cluster.importWill(session, messageOf(line.will.record), line.will.delay, line.will.dueAt)
    } else if (!line.whole) broker.sessions.discard(session)
  })
}

/** With its ids, a restore would mistake the copy for the session that the cluster still has. */
function withoutClusterIds({ session, ...rest }: SessionSnapshot): SessionSnapshot {
  const clientId = session.deadLetters === undefined ? session.clientId : newQueueId()
  return { ...rest, session: { ...session, clientId, passport: undefined } }
}
