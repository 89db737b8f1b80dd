import type { ReactNode } from 'react'
import type { ApiClient } from '../../api/client.js'
import type { ResultOf } from '../../api/operations.js'

export interface Size {
  width: number
  height: number
}

export interface Binding {
  /** Names as `keysOf` gives them. */
  keys: string[]
  /** The key and what it does, for the foot of the screen. */
  hint?: [key: string, does: string]
  run(key: string): void
}

/** A line that the user types at the foot of the screen. */
export interface Prompt {
  label: string
  value: string
  /** Called on Enter, and with the empty text on Escape. */
  set(value: string): void
  /** `set` is also called at every key. */
  live?: boolean
  /** What is wrong with the text, if anything. Enter waits until nothing is. */
  fault?(value: string): string | undefined
}

/** What the shell offers its views. */
export interface Host {
  readonly status: ResultOf<'status'>
  /** Whether the whole cluster is on show, and not one broker. */
  readonly cluster: boolean
  /** The room for the view. */
  readonly size: Size
  ask(prompt: Prompt): void
  /** Acts if the user answers y, and shows the words that the action returns. */
  confirm(question: string, action: (api: ApiClient) => Promise<string>): void
  /** Within so many ms, or else soon. */
  redraw(delay?: number): void
}

export interface Loading {
  api: ApiClient
  /** Aborts when the view is left. */
  signal: AbortSignal
  /** All is due again. Otherwise a key was pressed, and only what that brought into sight is wanted. */
  refresh: boolean
}

/** One tab. It keeps its state while another is shown, and asks the broker for nothing meanwhile. */
export interface View {
  readonly title: string
  /** Never runs twice at once with one signal. */
  load(loading: Loading): Promise<void>
  bindings(): Binding[]
  draw(size: Size): ReactNode
}

/** Escape, for as long as there is something to undo. */
export const escapeTo = (does: string, applies: unknown, run: () => void): Binding[] =>
  applies ? [{ keys: ['escape'], hint: ['esc', does], run }] : []
