const MIB = 1024 * 1024

/** LMDB maps the whole file on 32-bit ARM, and the process crashes if the address space has no gap that large. */
export const MAX_FILE_BYTES = process.arch === 'arm' ? 768 * MIB : Number.POSITIVE_INFINITY

/**
 * The fixed map size for a store with a size limit. LMDB would otherwise double a map that it outgrows. The margin
 * above the limit lets a backlog drain, also from a file that is already past the limit.
 */
export function mapSizeFor(fileBytes: number, maxFileBytes: number): number | undefined {
  if (!Number.isFinite(maxFileBytes)) return undefined
  return MIB * Math.ceil((Math.max(fileBytes, maxFileBytes) + maxFileBytes / 8) / MIB)
}
