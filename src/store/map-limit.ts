const MIB = 1024 * 1024

/** LMDB maps the whole file on 32-bit ARM, and the process dies if the address space has no gap that large. */
export const MAX_FILE_BYTES = process.arch === 'arm' ? 768 * MIB : Number.POSITIVE_INFINITY

/**
 * The size to map a limited store with, once, because LMDB would double a map that it outgrows. The part beyond the
 * limit is for draining, also of a file that is past the limit already.
 */
export function mapSizeFor(fileBytes: number, maxFileBytes: number): number | undefined {
  if (!Number.isFinite(maxFileBytes)) return undefined
  return MIB * Math.ceil((Math.max(fileBytes, maxFileBytes) + maxFileBytes / 8) / MIB)
}
