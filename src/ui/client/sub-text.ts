import chalk, { chalkStderr } from 'chalk'
import type { ContentView, MessageLine } from '../../observe/trace/lines.js'
import { printable } from '../../text/printable.js'
import { formatDuration } from '../layout/format.js'
import { decodedText } from '../trace/decoded-text.js'
import { spaced, topicText } from '../trace/message-tree.js'
import { clock } from '../trace/trace-text.js'

const now = (): string => clock(new Date().toISOString())

export type SubLine = Pick<MessageLine, 'type' | 'time' | 'topic' | 'qos' | 'retain'> & ContentView

/** The whole payload on one line: its decoded value or its text, escaped, and anything else in hex. */
export function messageText(line: SubLine): string {
  const { payload = '', encoding, format, decoded, decodeError } = line
  const bytes = (): string =>
    encoding ? chalk.magenta(`0x${Buffer.from(payload, encoding).toString('hex')}`) : printable(payload)
  return spaced(
    chalk.dim(clock(line.time)),
    topicText(line.topic),
    (decoded === undefined ? bytes() : printable(decodedText(format, decoded))) || chalk.dim('(empty)'),
    decodeError && chalk.yellow(printable(`(${decodeError})`)),
    line.retain && chalk.yellow('(retained)'),
  )
}

export const subscribedText = (filters: string[], url: string): string =>
  chalkStderr.dim(printable(`Subscribed to ${filters.join(' ')} on ${url}. Ctrl-C stops.`))

export const lostText = ({ message }: Error): string =>
  chalkStderr.yellow(printable(`${now()}  ${message}. Reconnecting.`))

export function reconnectedText(gapMs: number, resumed: boolean): string {
  const missed = resumed
    ? 'The broker kept the session, and what it had queued.'
    : 'Messages from that time are missing.'
  return chalkStderr.yellow(`${now()}  Reconnected after ${formatDuration(gapMs)}. ${missed}`)
}
