import chalk from 'chalk'
import type { Message } from '../../broker/model/message.js'
import { describeContent } from '../../observe/trace/content.js'
import { printable } from '../../text/printable.js'
import { jsonLine } from '../command/command.js'
import { spaced, topicText } from '../trace/message-tree.js'

/** The whole payload on one line: text escaped, anything else in hex. */
export function messageText(message: Message): string {
  const { payload = '', encoding } = describeContent(message)
  const body = encoding ? chalk.magenta(`0x${message.payload.toString('hex')}`) : printable(payload)
  return spaced(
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
