import { chalkStderr } from 'chalk'
import type { FieldSearch } from '../../observe/payloads/payload-filter.js'
import { printable } from '../../text/printable.js'

const CHECK_MS = 2000

/** Tells the user why a search for fields finds nothing: once while it runs, and at its end. */
export class SearchNotes {
  private readonly told = new Map<string, string>()
  private readonly timer = setInterval(() => this.tell(false), CHECK_MS).unref()

  constructor(
    private readonly search: Pick<FieldSearch, 'notes'> | undefined,
    private readonly print: (text: string) => void,
  ) {}

  finish(): void {
    clearInterval(this.timer)
    this.tell(true)
  }

  private tell(last: boolean): void {
    for (const [subject, note] of this.search?.notes() ?? []) {
      if (last ? this.told.get(subject) === note : this.told.has(subject)) continue
      this.told.set(subject, note)
      this.print(chalkStderr.yellow(printable(note)))
    }
  }
}
