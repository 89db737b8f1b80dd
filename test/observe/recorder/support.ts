import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { TraceSelector } from '../../../src/observe/trace/selector.js'

export async function collect(batches) {
  const lines = []
  for await (const batch of batches) lines.push(...batch)
  return lines
}

/** What a hub in this process has recorded. */
export const recorded = ({ hub, clock }, query = {}) =>
  collect(hub.recorder.source.past({ since: 0, until: clock.wall(), ...query }))

/** The lines of a live trace that skips nothing, as JSON would give them. */
export function liveLines({ hub }, options = {}) {
  const lines = []
  const writer = { admits: () => true, send: (line) => lines.push(JSON.parse(JSON.stringify(line))) }
  hub.recorder.source.live(new TraceSelector(options), writer)
  return lines
}

export const ofType = (lines, type) => lines.filter((line) => line.type === type)

export const total = (lines, field = 'count') => lines.reduce((sum, line) => sum + (line[field] ?? 0), 0)

/** The paths of the segment files, oldest first. */
export function segmentsOf(dataFolder) {
  const folder = join(dataFolder, 'recording')
  const names = readdirSync(folder).filter((name) => name.endsWith('.rec'))
  return names.sort().map((name) => join(folder, name))
}
