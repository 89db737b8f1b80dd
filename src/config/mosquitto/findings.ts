import { type Diagnostic, gravestFirst } from '../diagnostic.js'
import type { Place } from './lines.js'

/** What an import has to tell its user. No finding quotes a line, since that may hold a password. */
export class Findings {
  /** By place and message, because several users or listeners can share a line. */
  private readonly found = new Map<string, Diagnostic>()
  private readonly harmless = new Set<string>()

  /** A listener, user or bridge that the new config lacks. */
  leftOut(at: Place, what: string, why: string, fix?: string): void {
    this.add('error', at, `${what} is left out: ${why}`, fix)
  }

  /** Something that clients can notice. */
  changed(at: Place, message: string, fix?: string): void {
    this.add('warning', at, message, fix)
  }

  /** Something that no client misses. */
  needless(what: string): void {
    this.harmless.add(what)
  }

  /** The gravest first, and all that is harmless in one last note. */
  list(): Diagnostic[] {
    const all = gravestFirst([...this.found.values()])
    if (this.harmless.size === 0) return all
    return [...all, { severity: 'note', message: `not needed here: ${[...this.harmless].join(', ')}` }]
  }

  private add(severity: Diagnostic['severity'], { file, line }: Place, message: string, fix?: string): void {
    this.found.set(`${file}:${line}:${message}`, { severity, file, line, message, fix })
  }
}
