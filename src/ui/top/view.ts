import type { ReactNode } from 'react'
import type { ApiClient } from '../../api/client/client.js'
import type { ResultOf } from '../../api/client/operation-types.js'

export interface PaneSize {
  width: number
  height: number
}

export interface KeyBinding {
  /** Key names, as `keysOf` returns them. */
  keys: string[]
  /** The key and its label, for the footer. */
  hint?: [key: string, does: string]
  run(key: string): void
}

/** A line that the user types in the footer. */
export interface Prompt {
  label: string
  value: string
  /** Called on Enter, and with the empty text on Escape. */
  set(value: string): void
  /** `set` is also called at every key. */
  live?: boolean
  /** Returns what is wrong with the text, if anything. Enter is ignored while something is. */
  fault?(value: string): string | undefined
}

/** What the shell offers its views. */
export interface ViewContext {
  readonly status: ResultOf<'status'>
  /** Whether the whole cluster is shown, rather than one broker. */
  readonly cluster: boolean
  /** The room for the view. */
  readonly size: PaneSize
  ask(prompt: Prompt): void
  /** Runs the action if the user answers y, and shows the text that it returns. */
  confirm(question: string, action: (api: ApiClient) => Promise<string>): void
  /** Redraws within `delay` ms, or after a short default delay. */
  redraw(delay?: number): void
}

export interface ViewLoad {
  api: ApiClient
  /** Aborts when the view is left. */
  signal: AbortSignal
  /** True for a periodic refresh. False after a key press, when only newly visible data is needed. */
  refresh: boolean
}

/** One tab. While another is shown, it keeps its state and makes no requests. */
export interface View {
  readonly title: string
  /** Never runs twice at once with one signal. */
  load(loading: ViewLoad): Promise<void>
  bindings(): KeyBinding[]
  draw(size: PaneSize): ReactNode
}

/** Binds Escape, but only while `applies` is truthy. */
export const escapeTo = (does: string, applies: unknown, run: () => void): KeyBinding[] =>
  applies ? [{ keys: ['escape'], hint: ['esc', does], run }] : []
