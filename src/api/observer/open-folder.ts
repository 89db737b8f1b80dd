import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { systemCause } from '../../config/formats/text-file.js'
import { Picture } from '../../observe/observer/picture.js'
import { BirthLog } from '../../observe/payloads/birth-log.js'
import { contextOf } from '../../observe/payloads/payload-context.js'
import { openRecording } from '../../observe/recorder/read/recording.js'
import { gapOf } from '../../observe/source/coverage.js'
import { type EventSource, PROXY_BLIND_SPOTS, PROXY_MARK } from '../../observe/source/event-source.js'
import type { PayloadRule } from '../../payload/rules.js'
import { Folder } from '../../store/folder.js'
import { ProcessLock } from '../../store/process-lock.js'
import { isoTime } from '../../text/phrases.js'
import { UserError } from '../../text/user-error.js'
import type { Observed } from './observed.js'

/** The topics of the picture come from this many messages, the newest. */
const PICTURE_MESSAGES = 50_000

/** Opens the recording in a stopped broker's data folder, if there is one. It changes nothing there. */
export async function openFolder(folder: string, rules?: PayloadRule[]): Promise<Observed | undefined> {
  const ofProxy = existsSync(join(folder, PROXY_MARK))
  const recording = await openRecording(folder, Date.now(), ofProxy ? 'proxy-down' : 'down').catch((error) => {
    if (error.code === undefined) throw error
    throw new UserError(
      `Cannot read the recording in ${folder}: ${systemCause(error)}`,
      "Run this as the broker's user.",
    )
  })
  if (recording === undefined) return undefined
  await requireStopped(folder)
  const { name, first, last, past, summary } = recording
  const source: EventSource = {
    info: { kind: 'folder', name, of: folder, blindSpots: ofProxy ? PROXY_BLIND_SPOTS : ['queues'] },
    past,
    summary,
  }
  const births = new BirthLog({ folder, keeps: () => true, failed: () => {} })
  let picture: Promise<Picture> | undefined
  return {
    source,
    payloads: contextOf(births, rules),
    startsAt: first,
    endsAt: last,
    picture() {
      picture ??= pictureOf(source, first, last)
      return picture
    },
    // That a proxy has stopped says nothing about its broker.
    check: (findings) =>
      ofProxy
        ? undefined
        : findings.add('broker-stopped', { firstAt: last }, () => ({
            summary: `No broker is running on ${folder}, so only its recording was examined`,
            evidence: [`the recording ends at ${isoTime(last)}`],
            fix: 'Start it with `hubctl serve`. If it stopped by itself, its log says why.',
          })),
  }
}

/** Another user's broker cannot be found, but its recording would seem to end with a crash. */
async function requireStopped(folder: string): Promise<void> {
  const lock = await ProcessLock.openExisting(new Folder(folder).brokerLock)
  const [pid] = lock?.pids() ?? []
  await lock?.close()
  if (pid !== undefined)
    throw new UserError(
      `A broker (pid ${pid}) is running on ${folder}`,
      'Ask that broker: as its user, or with --hub URL.',
    )
}

/** The clients come from the whole recording, which is quick, and the topics from its end. */
async function pictureOf(source: EventSource, first: number, last: number): Promise<Picture> {
  const picture = new Picture()
  for await (const lines of source.past({ since: 0, until: last, limit: PICTURE_MESSAGES })) {
    for (const line of lines) {
      if (line.type !== 'gap' || line.reason !== 'limit') picture.take(line)
      else {
        const until = Date.parse(line.until)
        for await (const earlier of source.summary({ since: 0, until }))
          for (const event of earlier) picture.take(event)
        picture.take(gapOf(line.node, 'topics-limit', first, until))
      }
    }
  }
  picture.clients.closeAll()
  return picture
}
