import { basename } from 'node:path'
import { isRereadable } from '../../client/json-lines.js'
import { Picture } from '../../observe/observer/picture.js'
import { BirthLog, noteBirth } from '../../observe/payloads/birth-log.js'
import { contextOf } from '../../observe/payloads/payload-context.js'
import type { SourceInfo } from '../../observe/source/event-source.js'
import { LineSource } from '../../observe/source/line-source.js'
import { UserError } from '../../text/user-error.js'
import { eventsOf, readObjects } from './event-file.js'
import type { Observed } from './observed.js'

/** Opens a saved trace. It is read whole once, so that a bad line is reported before any answer. */
export async function openFile(file: string): Promise<Observed> {
  if (!(await isRereadable(file))) throw new UserError(`Cannot read ${file} more than once`, 'Save it to a file first.')
  const read = () => eventsOf(readObjects(file))
  const picture = new Picture()
  const births = new BirthLog()
  let name = ''
  let hasSenders = false
  for await (const lines of read()) {
    for (const line of lines) {
      name ||= line.node
      picture.take(line)
      if (line.type === 'message') noteBirth(births, line)
      hasSenders ||= (line.type === 'message' ? line.from : line).clientId !== undefined
    }
  }
  if (picture.firstAt === 0)
    throw new UserError(`${file} holds no events`, 'Give a file from `hubctl bundle` or `hubctl trace --json`.')
  const blindSpots = hasSenders ? SAVED_TRACE : SUBSCRIBER
  const info: SourceInfo = { kind: 'file', name: name || basename(file), of: file, blindSpots }
  return {
    source: new LineSource(info, read, { since: picture.firstAt, until: picture.lastAt }),
    payloads: contextOf(births),
    picture: () => picture,
    endsAt: picture.lastAt,
  }
}

const SAVED_TRACE: SourceInfo['blindSpots'] = ['queues', 'untraced']
const SUBSCRIBER: SourceInfo['blindSpots'] = ['senders', 'recipients', 'clients', 'permits', 'queues', 'untraced']
