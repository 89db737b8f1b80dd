import type { Key } from 'ink'

const NAMED = {
  upArrow: 'up',
  downArrow: 'down',
  leftArrow: 'left',
  rightArrow: 'right',
  pageUp: 'page-up',
  pageDown: 'page-down',
  home: 'home',
  end: 'end',
  escape: 'escape',
  return: 'enter',
  backspace: 'backspace',
  delete: 'backspace',
} as const satisfies Partial<Record<keyof Key, string>>

const CONTROLS: Record<string, string> = {
  '\r': 'enter',
  '\n': 'enter',
  '\t': 'tab',
  '\u0003': 'ctrl-c',
  '\u0015': 'ctrl-u',
  '\u007f': 'backspace',
}

/** Returns characters as they are, and names for other keys. Ink passes keys that arrive together as one string. */
export function keysOf(input: string, key: Key): string[] {
  if (key.tab) return [key.shift ? 'back-tab' : 'tab']
  const named = Object.entries(NAMED).find(([flag]) => key[flag as keyof Key])
  if (named) return [named[1]]
  if (key.ctrl) return [`ctrl-${input}`]
  // Escape and a quick key after it look like Alt.
  const typed = [...input].flatMap((character) => CONTROLS[character] ?? (/\p{Cc}/u.test(character) ? [] : character))
  return key.meta ? ['escape', ...typed] : typed
}
