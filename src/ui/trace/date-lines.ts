import chalk from 'chalk'
import { localDate, zoneOf } from '../layout/local-time.js'

/** Events show only their time of day, so a line gives the date and zone: at the start, and when either changes. */
export class DateLines {
  private minute = ''
  private shown = ''

  /** Empty, or a whole line. */
  before({ time }: { time: string }): string {
    if (time.startsWith(this.minute) && this.shown !== '') return ''
    this.minute = time.slice(0, 16)
    const text = `${localDate(time)}, times in ${zoneOf(time)}`
    if (text === this.shown) return ''
    this.shown = text
    return `${chalk.dim(`── ${text}`)}\n`
  }
}
