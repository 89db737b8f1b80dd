import { isUtf8 } from 'node:buffer'

const FORBIDDEN_IN_NAMES = /[\p{Cc}\p{Cs}\p{Noncharacter_Code_Point}]/u

/** Why the bytes are not an MQTT string, if they are not. [MQTT-1.5.4-1] [MQTT-1.5.4-2] */
export function stringFault(bytes: Buffer, start: number, end: number): string | undefined {
  for (let at = start; at < end; at++) {
    if (bytes[at] > 0 && bytes[at] < 0x80) continue
    const rest = bytes.subarray(at, end)
    if (rest.includes(0)) return 'contains U+0000'
    return isUtf8(rest) ? undefined : 'is not valid UTF-8'
  }
  return undefined
}

/** Topics, client ids and user names end up in logs and terminals, so they are held to a stricter rule. */
export function nameFault(text: string): string | undefined {
  const found = FORBIDDEN_IN_NAMES.exec(text)?.[0].codePointAt(0)
  if (found === undefined) return undefined
  return `contains U+${found.toString(16).toUpperCase().padStart(4, '0')}, a control character or non-character`
}
