import { closeSync, openSync, readFileSync } from 'node:fs'
import { devNull } from 'node:os'
import { codeOf } from './fault.js'

/** Descriptors kept for the store, the log, bridges and commands. Loading the API alone opens about 64 files at once. */
const RESERVED = 128
const RESERVED_SHARE_OF_LOW_LIMIT = 1 / 2

export const OUT_OF_DESCRIPTORS =
  'out of file descriptors, so new clients are turned away: raise the limit (ulimit -n, or LimitNOFILE in systemd)'

export const isOutOfDescriptors = (error: unknown): boolean => ['EMFILE', 'ENFILE'].includes(codeOf(error))

/** How many files the process may have open. Known only on Linux. */
export function descriptorLimit(): number | undefined {
  try {
    return Number(/^Max open files +(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1]) || undefined
  } catch {
    return undefined
  }
}

/** Keeps new clients from taking the last file descriptors, which the broker needs to serve its current clients. */
export class DescriptorReserve {
  private readonly limit = descriptorLimit() ?? Number.POSITIVE_INFINITY

  /** Whether a connection that has just been accepted must be closed again. Its `fd` saves a system call, if known. */
  isReached(fd?: number): boolean {
    // The system assigns the lowest free number, so all numbers below it are in use.
    const firstReserved = this.limit - Math.min(RESERVED, this.limit * RESERVED_SHARE_OF_LOW_LIMIT)
    if (fd !== undefined && fd >= 0) return fd >= firstReserved
    try {
      const lowestFree = openSync(devNull, 'r')
      closeSync(lowestFree)
      return lowestFree >= firstReserved
    } catch (error) {
      return isOutOfDescriptors(error)
    }
  }
}
