import { readdir } from 'node:fs/promises'
import { join } from 'node:path'

/** A segment may hold times this much before its `first`, as a turn's time is that of its start. */
export const CLOCK_STEP_MS = 1000

const NAME = /^(\d{8,15})-(\d{1,15})(?:-(\d{1,15}))?\.rec$/

/** A segment, as its file's name describes it. Times are on the wall clock. */
export interface SegmentFile {
  /** Counts from 1, so that a missing segment is noticed. */
  number: number
  first: number
  /** Unset while it is being written, and after a crash. */
  last?: number
}

/** Where a recording ended at some moment. */
export interface Position {
  number: number
  bytes: number
}

export const recordingFolder = (dataFolder: string): string => join(dataFolder, 'recording')

/** An empty file that is there from a start until an orderly stop. */
export const runningMark = (folder: string): string => join(folder, 'running')

export const pathOf = (folder: string, { number, first, last }: SegmentFile): string =>
  join(folder, `${String(number).padStart(8, '0')}-${first}${last === undefined ? '' : `-${last}`}.rec`)

export const isMissing = (error: unknown): boolean => (error as NodeJS.ErrnoException).code === 'ENOENT'

/** Oldest first. */
export async function listSegments(folder: string): Promise<SegmentFile[]> {
  const names = await readdir(folder).catch((error) => (isMissing(error) ? [] : Promise.reject(error)))
  const segments = names.flatMap((name): SegmentFile[] => {
    const [, number, first, last] = NAME.exec(name) ?? []
    return number ? [{ number: Number(number), first: Number(first), last: last ? Number(last) : undefined }] : []
  })
  return segments.sort((one, other) => one.number - other.number)
}
