import { isUtf8 } from 'node:buffer'
import { UserError } from './user-error.js'

/** A file's UTF-8 text, without its byte order mark. For anything else it throws, naming what the file is. */
export function decodeText(bytes: Buffer, file: string): string {
  const fault = encodingFault(bytes)
  if (fault !== undefined) throw new UserError(`${file} is ${fault}`, 'Save it as UTF-8.')
  return new TextDecoder().decode(bytes)
}

export const hasUtf16Mark = (bytes: Buffer): boolean => /^(fffe|feff)/.test(bytes.toString('hex', 0, 2))

/** What the bytes are, as a phrase that follows "is", unless they are UTF-8 text. */
export function encodingFault(bytes: Buffer): string | undefined {
  if (isUtf8(bytes) && !bytes.includes(0)) return undefined
  // Without a mark, UTF-16 shows in the zero beside each ASCII character.
  const isWide = hasUtf16Mark(bytes) || /^(?:[^\0]\0){2}|^(?:\0[^\0]){2}/.test(bytes.toString('latin1', 0, 4))
  return isWide ? 'UTF-16, not UTF-8 text' : 'not UTF-8 text'
}

/** For a format whose lines end in LF. A file with only CR would be read as one line, or as one comment. */
export function refuseCrLineEnds(text: string, file: string): void {
  if (!text.trimEnd().includes('\n') && text.trimEnd().includes('\r'))
    throw new UserError(
      `${file} has carriage returns (CR) alone as its line ends`,
      'Save it with LF or CRLF line ends.',
    )
}
