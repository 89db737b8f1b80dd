import { ConfigError, type Diagnostic } from '../diagnostic.js'
import { readTextFile } from '../formats/text-file.js'

/** A line of one of Mosquitto's files that is neither blank nor a comment. */
export interface ConfLine {
  file: string
  line: number
  text: string
}

/** As in Mosquitto, non-ASCII white space is part of a name or topic. */
export const trim = (text: string): string => text.replace(/^[ \t-\r]+|(?<![ \t-\r])[ \t-\r]+$/g, '')

/** Only a line feed ends a line, so what follows a lone carriage return may still be a comment. */
export function readLines(file: string): ConfLine[] {
  const lines = readTextFile(file)
    .split('\n')
    .map((text, index) => ({ file, line: index + 1, text: trim(text) }))
    .filter(({ text }) => text !== '' && !text.startsWith('#'))
  const cut = lines.find(({ text }) => text.includes('\0') || text.includes('\r'))
  if (cut) throw unreadable(cut, 'this line holds a zero byte or a carriage return')
  return lines
}

/** The first word in lower case, and the rest. A tab does not separate words. */
export function splitWord(text: string): [string, string] {
  const [word] = text.split(' ', 1)
  return [word.toLowerCase(), trim(text.slice(word.length))]
}

/** A warning about something that the new config lacks. The line is never quoted, since it may hold a password. */
export function notCarried({ file, line }: ConfLine, message: string, fix?: string): Diagnostic {
  return { severity: 'warning', file, line, message, fix }
}

/**
 * The error for a line that Mosquitto itself would refuse. Skipping the line could grant access that it was meant to
 * deny.
 */
export function unreadable({ file, line }: ConfLine, message: string): ConfigError {
  return new ConfigError([{ severity: 'error', file, line, message, fix: 'Correct the line, or remove it.' }])
}
