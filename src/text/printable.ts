const UNPRINTABLE = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu
const SHORT_ESCAPES: Record<string, string> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' }

/**
 * Escapes the characters in a client's text that could move the cursor, start a new line or reverse the text's
 * direction.
 */
export function printable(text: string): string {
  // `replace` with a callback is slow even where nothing matches.
  if (text.search(UNPRINTABLE) < 0) return text
  return text.replace(
    UNPRINTABLE,
    (character) => SHORT_ESCAPES[character] ?? `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  )
}
