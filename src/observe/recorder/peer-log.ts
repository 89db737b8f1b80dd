import { readFile, rename, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { Serial } from '../../pacing/serial.js'
import type { TimeRange } from '../source/event-source.js'
import type { Gap } from '../trace/lines.js'
import { recordingFolder } from './format/segment-files.js'
import { gapWithin } from './read/gaps.js'

/** When a node was first seen and, if it is gone, when that was noticed. */
interface Presence {
  since: number
  until?: number
}

/**
 * Remembers the nodes of the cluster. Each has its own recording, so an answer lacks the part of a node that has gone,
 * and the cluster itself forgets such a node.
 */
export class PeerLog {
  private peers = new Map<string, Presence>()
  private readonly file: string
  private readonly writes = new Serial()

  constructor(dataFolder: string) {
    this.file = join(recordingFolder(dataFolder), 'nodes.json')
  }

  /** Forgets the nodes that left before `oldest`. A missing or damaged file counts as empty. */
  async load(oldest: number): Promise<void> {
    try {
      const peers: [string, Presence][] = JSON.parse(await readFile(this.file, 'utf8'))
      this.peers = new Map(peers.filter(([, { until = oldest }]) => until >= oldest))
    } catch {
      this.peers = new Map()
    }
  }

  /** Writes only if the nodes have changed. */
  update(names: string[], wall: number): Promise<void> {
    const before = JSON.stringify([...this.peers])
    for (const name of names) this.peers.set(name, { since: this.peers.get(name)?.since ?? wall })
    for (const [name, presence] of this.peers) if (!names.includes(name)) presence.until ??= wall
    const text = JSON.stringify([...this.peers])
    return this.writes.run(async () => {
      if (text === before) return
      await writeFile(`${this.file}.new`, text, { mode: 0o600 })
      await rename(`${this.file}.new`, this.file)
    })
  }

  /** For the nodes that were there within the range, but are not among those asked. */
  gaps(range: TimeRange, asked: string[]): Gap[] {
    return [...this.peers].flatMap(([name, { since, until = range.until }]) =>
      asked.includes(name) ? [] : gapWithin(range, name, 'node-gone', since, until),
    )
  }
}
