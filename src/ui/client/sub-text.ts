import chalk, { chalkStderr } from 'chalk'
import type { Message } from '../../broker/model/message.js'
import { describeContent } from '../../observe/trace/content.js'
import { printable } from '../../text/printable.js'
import { jsonLine } from '../command/command.js'
import { formatDuration } from '../layout/format.js'
import { spaced, topicText } from '../trace/message-tree.js'
import { clock } from '../trace/trace-text.js'

const now = (): string => clock(new Date().toISOString())

/** The whole payload on one line: text escaped, anything else in hex. */
export function messageText(message: Message): string {
  const { payload = '', encoding } = describeContent(message)
  const body = encoding ? chalk.magenta(`0x${message.payload.toString('hex')}`) : printable(payload)
  return spaced(
    chalk.dim(now()),
    topicText(message.topic.toString()),
    body || chalk.dim('(empty)'),
    message.retain && chalk.yellow('(retained)'),
  )
}

/** Uses the format of a trace line, which `replay` reads. */
export function messageJson(message: Message): string {
  const { topic, qos, retain } = message
  const time = new Date().toISOString()
  return jsonLine({ type: 'message', time, topic: topic.toString(), qos, retain, ...describeContent(message) })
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
