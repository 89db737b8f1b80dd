import { ConfigError, type Diagnostic } from '../diagnostic.js'
import { readTextFile } from '../text-file.js'

/** A line of one of Mosquitto's files that is neither blank nor a comment. */
export interface Line {
  file: string
  line: number
  text: string
}

export function readLines(file: string): Line[] {
  return readTextFile(file)
    .split(/\r\n?|\n/)
    .map((text, index) => ({ file, line: index + 1, text: text.trim() }))
    .filter(({ text }) => text !== '' && !text.startsWith('#'))
}

/** The first word in lower case, and the rest. */
export function splitWord(text: string): [string, string] {
  const [word] = text.split(/\s/, 1)
  return [word.toLowerCase(), text.slice(word.length).trim()]
}

/** Something that the new config lacks. A line is never quoted, since it may hold a password. */
export function notCarried({ file, line }: Line, message: string, fix?: string): Diagnostic {
  return { severity: 'warning', file, line, message, fix }
}

/** For a line that Mosquitto would not start with. Skipping it could grant what it was meant to refuse. */
export function unreadable({ file, line }: Line, message: string): ConfigError {
  return new ConfigError([{ severity: 'error', file, line, message, fix: 'Correct the line, or remove it.' }])
}
