import { existsSync, rmSync, statSync } from 'node:fs'
import { resolve } from 'node:path'
import { NoRoom, type Row, type Store, type Table, type Write } from '../broker/ports/store.js'
import { UserError } from '../text/user-error.js'
import { lockFileOf } from './environment.js'
import { diskFull, explain, explaining, throwDamage } from './faults.js'
import { Folder, flush, makeFolder } from './folder.js'
import { PageFile } from './pages/page-file.js'
import { END_OF_KEYS, Snapshot } from './pages/snapshot.js'
import { StructureCheck } from './pages/structure.js'
import { ProcessLock } from './process-lock.js'
import { LoggedRows } from './redo/logged-rows.js'
import { readContents } from './redo/recovery.js'
import { RedoLog } from './redo/redo-log.js'
import { ROW_OVERHEAD, type StoredWrite, sealedSize } from './rows.js'
import { DiskSpace } from './space/disk-space.js'
import { MAX_FILE_BYTES, mapSizeFor } from './space/map-limit.js'
import { Writer } from './writer.js'

const MAPPED_BYTES_LIMIT = 32 * 1024 * 1024
const WRITES_BETWEEN_MEMORY_CHECKS = 128

/** Opens the store in a data folder, creating both if needed, and locks out other brokers until it is closed. */
export function openStore(dir: string, maxFileBytes = MAX_FILE_BYTES): Promise<LmdbStore> {
  const folder = new Folder(resolve(dir))
  return explaining(folder.dir, async () => {
    await makeFolder(folder.dir)
    if (!existsSync(lockFileOf(folder.store))) await folder.requireSpace()
    await makeFolder(folder.locks)
    const brokers = await ProcessLock.open(folder.brokerLock)
    let store: LmdbStore | undefined
    try {
      lockOut(brokers, folder)
      let logged = new LoggedRows(undefined)
      if (folder.hasStore()) logged = await verify(folder)
      else {
        rmSync(folder.newStore, { force: true })
        await folder.build(folder.newStore, [])
      }
      store = new LmdbStore(folder, brokers, await ProcessLock.open(folder.readersLock), maxFileBytes, logged)
      await store.start()
      return store
    } catch (error) {
      await (store ?? brokers).close()
      throw error
    }
  })
}

function lockOut(brokers: ProcessLock, folder: Folder): void {
  const holder = brokers.acquireExclusive()
  if (holder === undefined) return
  throw new UserError(
    `Another broker (pid ${holder}) is using ${folder.dir}`,
    'Stop it, or give this broker a name or storage.dir of its own.',
  )
}

/** Returns the commits that a crash left in the redo log. */
async function verify(folder: Folder): Promise<LoggedRows> {
  const file = new PageFile(folder.store, 'blocking')
  try {
    const { snapshot, logged } = await readContents(folder, file, throwDamage)
    await new StructureCheck(snapshot, throwDamage).run()
    return logged
  } finally {
    file.close()
  }
}

/** Undefined if no file descriptor is free for reading it. The writer could not be reopened in that case either. */
function residentBytes(): number | undefined {
  try {
    return process.memoryUsage.rss()
  } catch {
    return undefined
  }
}

export class LmdbStore implements Store {
  private readonly file: PageFile
  private readonly log: RedoLog
  private readonly inode: number
  private largestSize = 0
  private readonly space: DiskSpace
  private readonly mapSize: number | undefined
  private writer: Writer | undefined
  /** A snapshot of the last commit, taken at the first read after it. */
  private snapshot: Promise<Snapshot> | undefined
  private readonly reads = new Set<Promise<unknown>>()
  private olderReads: Promise<unknown>[] = []
  private committing: Promise<unknown> | undefined
  private closing: Promise<void> | undefined
  private closed = false
  private writesUnchecked = 0
  private leastMemory = Infinity

  constructor(
    private readonly folder: Folder,
    private readonly brokers: ProcessLock,
    /** Checks and backups under way in other processes. */
    private readonly readers: ProcessLock,
    readonly maxFileBytes: number,
    logged: LoggedRows,
  ) {
    this.log = new RedoLog(folder.log, logged)
    this.file = new PageFile(folder.store, 'background')
    this.inode = this.file.stat().ino
    this.space = new DiskSpace(folder, this)
    this.mapSize = mapSizeFor(this.fileBytes, maxFileBytes)
  }

  async start(): Promise<void> {
    this.checkFile()
    this.openWriter()
    // The log's file may be new, and must outlast a power cut before LMDB names it.
    await flush(this.folder.dir)
    await this.space.review()
  }

  get shortage(): string | undefined {
    return this.space.shortageAfter(0)
  }

  get compactionBytes(): number {
    return this.space.compactionBytes
  }

  shortageAfter(bytes: number): string | undefined {
    return this.space.shortageAfter(bytes)
  }

  /** The size of the store on disk. It does not shrink: freed space is reused. */
  get fileBytes(): number {
    return statSync(this.folder.store, { throwIfNoEntry: false })?.size ?? 0
  }

  /** Each batch is read from the newest commit, so a slow caller does not prevent space from being reused. */
  async *read(table: Table, from = 0, to = END_OF_KEYS): AsyncIterable<Row[]> {
    for (let next = from; next < to; ) {
      const { value: rows } = await this.readBatch(table, next, to)
      if (!rows) return
      next = rows[rows.length - 1].key + 1
      yield rows
    }
  }

  commit(writes: Write[]): Promise<void> {
    if (this.closing) return Promise.reject(new Error('The store is closed'))
    const done = explaining(this.folder.dir, () => this.write(writes)).finally(() => this.space.settle())
    this.committing = done
    return done
  }

  close(): Promise<void> {
    this.closing ??= this.release()
    return this.closing
  }

  private readBatch(table: Table, from: number, to: number): Promise<IteratorResult<Row[], undefined>> {
    if (this.closing) return Promise.reject(new Error('The store is closed'))
    const logged = this.log.lendRows()
    return this.reading(async (snapshot) => {
      const stored = snapshot.rows(table, { from, to })
      // A snapshot taken just after a checkpoint already has the logged rows, or newer ones.
      const continues = logged.id !== undefined && (await snapshot.logId())?.equals(logged.id)
      return (continues ? logged.over(stored, table, from, to) : stored).next()
    })
  }

  private async write(writes: Write[]): Promise<void> {
    this.checkFile()
    if (!(await this.log.append(writes, this.space.checkpointBytes))) await this.checkpoint(writes, false)
  }

  /** Commits the logged writes and these to LMDB, in one transaction. */
  private async checkpoint(writes: Write[], last: boolean): Promise<void> {
    const checkpoint = this.log.checkpoint(last)
    try {
      await this.transact(checkpoint.writes.concat(writes))
      checkpoint.done()
    } finally {
      this.snapshot = undefined
    }
  }

  private async transact(writes: StoredWrite[]): Promise<void> {
    const bytes = sealedSize(writes) + writes.length * ROW_OVERHEAD
    await this.space.take(bytes)
    // A snapshot stays valid for two commits, so this one can only overwrite reads that began before the previous one.
    if (this.olderReads.length > 0) await Promise.allSettled(this.olderReads)
    this.olderReads = [...this.reads]
    const beingRead = this.readers.pids().length > 0
    if (!beingRead && this.mapHasGrown(writes.length)) await this.closeWriter()
    this.checkFile()
    this.checkMap(bytes)
    const writer = this.writer ?? this.openWriter()
    if (beingRead && !writer.holdsPages) this.folder.markNewHold()
    writer.holdPages(beingRead)
    try {
      await writer.commit(writes)
    } catch (error) {
      // After some failures, LMDB never completes another write until it is reopened.
      await this.closeWriter()
      this.snapshot = undefined
      throw await this.explainFailure(error)
    }
  }

  private async explainFailure(error: unknown): Promise<unknown> {
    if (await this.space.recover()) return diskFull(this.folder.dir)
    const failure = explain(error, this.folder.dir)
    if (failure instanceof NoRoom && this.shortage === undefined) this.space.noteQuota(failure.message)
    return failure
  }

  /** A commit must fit in the memory map even if it reuses no page and only half fills each new one. */
  private checkMap(bytes: number): void {
    if (this.mapSize === undefined || this.largestSize + 2 * bytes + this.maxFileBytes / 32 <= this.mapSize) return
    throw new NoRoom(
      `The store ${this.folder.store} would outgrow what a 32-bit system can map`,
      'Restart the broker, and let the backlog drain.',
    )
  }

  private reading<T>(read: (snapshot: Snapshot) => Promise<T>): Promise<T> {
    if (this.closed) return Promise.reject(new Error('The store is closed'))
    this.snapshot ??= Snapshot.take(this.file)
    const snapshot = this.snapshot
    const done = explaining(this.folder.dir, () => snapshot.then(read))
    this.reads.add(done)
    return done.finally(() => this.reads.delete(done))
  }

  async reusableBytes(): Promise<number> {
    const { usedBytes } = await this.reading(async (snapshot) => snapshot)
    return this.readers.pids().length > 0 ? 0 : Math.max(0, this.fileBytes - usedBytes)
  }

  /** Pages that LMDB touches count as resident memory until it is closed, and draining a backlog touches them all. */
  private mapHasGrown(writes: number): boolean {
    this.writesUnchecked += writes
    if (this.writesUnchecked < WRITES_BETWEEN_MEMORY_CHECKS) return false
    this.writesUnchecked = 0
    const memory = residentBytes()
    if (memory === undefined) return false
    this.leastMemory = Math.min(this.leastMemory, memory)
    return memory - this.leastMemory > MAPPED_BYTES_LIMIT
  }

  /** Commits to a removed file would be lost at the next start, and LMDB crashes on a file that has shrunk. */
  private checkFile(): void {
    const { store } = this.folder
    const found = statSync(store, { throwIfNoEntry: false })
    if (found?.ino !== this.inode) {
      throw new UserError(
        `The store ${store} was removed or replaced while in use`,
        'Stop the broker, and restore a backup.',
      )
    }
    if (found.size < this.largestSize) throw this.file.damage('it was cut short while in use')
    this.largestSize = found.size
  }

  private openWriter(): Writer {
    this.writer = new Writer(this.folder.store, this.mapSize === undefined ? {} : { mapSize: this.mapSize })
    this.leastMemory = residentBytes() ?? Infinity
    return this.writer
  }

  private async closeWriter(): Promise<void> {
    await this.writer?.close()
    this.writer = undefined
  }

  private async release(): Promise<void> {
    this.space.close()
    await this.committing?.catch(() => {})
    // If this fails, the log keeps its commits for the next start.
    if (this.log.inUse) await this.checkpoint([], true).catch(() => {})
    this.closed = true
    await Promise.allSettled(this.reads)
    this.log.close()
    await this.closeWriter()
    this.file.close()
    await this.readers.close()
    await this.brokers.close()
  }
}
