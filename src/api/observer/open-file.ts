import { basename } from 'node:path'
import { isRereadable, nameOfFile } from '../../client/json-lines.js'
import { Picture } from '../../observe/observer/picture.js'
import { BirthLog, noteBirth } from '../../observe/payloads/birth-log.js'
import { contextOf } from '../../observe/payloads/payload-context.js'
import type { PastQuery, SourceInfo } from '../../observe/source/event-source.js'
import { LineSource } from '../../observe/source/line-source.js'
import type { ContextLine } from '../../payload/decoder.js'
import type { PayloadRule } from '../../payload/rules.js'
import { UserError } from '../../text/user-error.js'
import { type BundleHeader, checkBundleFormat } from './bundle-format.js'
import { eventsOf, FILE_FIX, type FileLine, readObjects, unwantedBy } from './event-file.js'
import { listBlocks } from './gzip-blocks.js'
import type { Observed } from './observed.js'
import { pictureOf, type SavedState } from './saved-state.js'

/** Opens a bundle or a saved trace. */
export async function openFile(file: string): Promise<Observed> {
  if (!(await isRereadable(file)))
    throw new UserError(`${nameOfFile(file)} is not a plain file`, 'Save it to a file first.')
  for await (const [first] of readObjects(file)) {
    if (first?.type === 'bundle') return openBundle(file, first as unknown as BundleHeader)
    break
  }
  return openTrace(file)
}

/** The bundle's lines before its trace. */
async function* headOf(file: string): AsyncGenerator<FileLine> {
  for await (const lines of readObjects(file)) {
    for (const line of lines) {
      if (line.type === 'attached') return
      yield line
    }
  }
}

async function* summaryOf(file: string): AsyncGenerator<FileLine[]> {
  for await (const line of headOf(file)) if (line.type === 'summary') yield line.lines as FileLine[]
}

async function openBundle(file: string, header: BundleHeader): Promise<Observed> {
  checkBundleFormat(header)
  const births = new BirthLog()
  let rules: PayloadRule[] = []
  let saved: SavedState | undefined
  for await (const { type, ...part } of headOf(file)) {
    if (type === 'summary') break
    if (type === 'state') saved = part as unknown as SavedState
    for (const line of type === 'context' ? (part.lines as ContextLine[]) : []) {
      if (line.type === 'formats') rules = line.rules
      else births.add(line.topic, Buffer.from(line.payload, 'base64'), Date.parse(line.at), line.from)
    }
  }
  if (saved === undefined) throw new UserError(`${file} is cut short`, 'Copy it again.')
  const covers = { since: Date.parse(header.since), until: Date.parse(header.until) }
  const info: SourceInfo = { ...header.source, kind: 'file', of: file }
  const blocks = await listBlocks(file)
  async function* read(query: PastQuery): AsyncGenerator<FileLine[]> {
    const { since, until } = query
    const parts = blocks?.filter((block) => block.until > 0 && block.since <= until && block.until >= since)
    for (const part of parts ?? [undefined]) yield* readObjects(file, part, part && unwantedBy(query))
  }
  const source = new LineSource(info, (query) => eventsOf(read(query)), covers, {
    readSummary: () => eventsOf(summaryOf(file)),
    starts: blocks?.map(({ since }) => since).sort((one, other) => one - other),
    clients: saved.sessions,
  })
  let picture: Promise<Picture> | undefined
  return {
    source,
    saved,
    payloads: contextOf(births, rules),
    picture() {
      picture ??= pictureOf(saved, source)
      return picture
    },
    startsAt: covers.since,
    endsAt: covers.until,
  }
}

/** It is read whole at once, so that a bad line is reported before any answer. */
async function openTrace(file: string): Promise<Observed> {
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
  if (picture.firstAt === 0) throw new UserError(`${file} holds no events`, FILE_FIX)
  const blindSpots = hasSenders ? SAVED_TRACE : SUBSCRIBER
  const info: SourceInfo = { kind: 'file', name: name || basename(file), of: file, blindSpots }
  return {
    source: new LineSource(info, read, { since: picture.firstAt, until: picture.lastAt }),
    payloads: contextOf(births),
    picture: () => picture,
    startsAt: picture.firstAt,
    endsAt: picture.lastAt,
  }
}

const SAVED_TRACE: SourceInfo['blindSpots'] = ['queues', 'untraced']
const SUBSCRIBER: SourceInfo['blindSpots'] = ['senders', 'recipients', 'clients', 'permits', 'queues', 'untraced']
