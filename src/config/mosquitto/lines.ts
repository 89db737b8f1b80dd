import { nameFault } from '../../mqtt/utf8.js'
import { ConfigError } from '../diagnostic.js'
import { readTextFile } from '../formats/text-file.js'

export interface Place {
  file: string
  line?: number
}

/** A line of one of Mosquitto's files that is neither blank nor a comment. */
export interface ConfLine extends Place {
  text: string
}

/** As in Mosquitto, non-ASCII white space is part of a name or topic. */
export const trim = (text: string): string => text.replace(/^[ \t-\r]+|(?<![ \t-\r])[ \t-\r]+$/g, '')

/** To Mosquitto only a line feed ends a line, so a file with other line ends does not mean what it seems to. */
export function readLines(file: string): ConfLine[] {
  const lines = readTextFile(file)
    .split('\n')
    .map((text, index) => ({ file, line: index + 1, text: trim(text) }))
  const joined = lines.find(({ text }) => text.includes('\r'))
  if (joined)
    throw unreadable(joined, 'a carriage return (CR) alone ends no line', 'Save it with LF or CRLF line ends.')
  return lines.filter(({ text }) => text !== '' && !text.startsWith('#'))
}

/** The first word in lower case, and the rest. A tab does not separate words. */
export function splitWord(text: string): [string, string] {
  const [word] = text.split(' ', 1)
  return [word.toLowerCase(), trim(text.slice(word.length))]
}

/** Whether text stays as it is in a hubctl config, which expands `{{.NAME}}`. */
export const isWritable = (text: string): boolean => nameFault(text) === undefined && !text.includes('{{')

/**
 * The error for a line that Mosquitto itself would refuse. Skipping the line could grant access that it was meant to
 * deny.
 */
export function unreadable(
  { file, line }: Place,
  message: string,
  fix = 'Correct the line, or remove it.',
): ConfigError {
  return new ConfigError([{ severity: 'error', file, line, message, fix }])
}
