import type { ApiClient } from '../../api/client/client.js'
import { BrokerGone } from '../../api/protocol.js'
import { UserError } from '../../text/user-error.js'
import type { BrokerConnection } from './broker-connection.js'
import type { KeyBinding, PaneSize, Prompt, View, ViewContext } from './view.js'
import { untilNextSecond, ViewLoader } from './view-loader.js'
import { DoctorView } from './views/doctor.js'
import { FlowView } from './views/flow.js'
import { Overview } from './views/overview.js'
import { RuntimeView } from './views/runtime.js'
import { SessionsView } from './views/sessions.js'
import { SparkplugView } from './views/sparkplug.js'
import { TopicsView } from './views/topics.js'
import { TrieView } from './views/trie.js'

/** Rows taken by the heading, the tabs and the footer. */
const FRAME_ROWS = 3
const NOTICE_MS = 5000
/** Answers that arrive this close together are drawn as one frame. */
const REDRAW_DELAY_MS = 25

export interface TerminalSize {
  readonly columns: number
  readonly rows: number
}

/** The state of `top`: which view is shown, what is being typed, and what each key does. */
export class Shell implements ViewContext {
  views: View[] = []
  tab = 0
  prompt: Prompt | undefined
  question: { text: string; action(api: ApiClient): Promise<string> } | undefined
  notice: { text: string; failed: boolean; until: number } | undefined
  /** Resolves when the user quits, and rejects on a bug. */
  readonly ended: Promise<void>
  private settle: (error?: unknown) => void = () => {}
  private hasEnded = false
  private loader: ViewLoader | undefined
  private checkTimer: NodeJS.Timeout | undefined
  private drawTimer: NodeJS.Timeout | undefined

  constructor(
    readonly connection: BrokerConnection,
    readonly terminal: TerminalSize,
    private readonly draw: () => void,
    /** The footer's label for the `q` key. */
    private readonly quitting = 'quit',
  ) {
    this.ended = new Promise((resolve, reject) => {
      this.settle = (error) => (error === undefined ? resolve() : reject(error))
    })
    this.makeViews()
    this.show(0)
    this.checkLater()
  }

  get status(): ViewContext['status'] {
    return this.connection.status
  }

  get cluster(): boolean {
    return this.connection.cluster
  }

  get size(): PaneSize {
    return { width: this.terminal.columns, height: this.terminal.rows - FRAME_ROWS }
  }

  get view(): View {
    return this.views[this.tab]
  }

  /** The keys that work in every view. */
  bindings(): KeyBinding[] {
    const { length } = this.views
    const nextNode: KeyBinding = { keys: ['n'], hint: ['n', 'node'], run: () => this.switchNode() }
    return [
      { keys: ['tab'], hint: ['tab', 'view'], run: () => this.show((this.tab + 1) % length) },
      { keys: ['back-tab'], run: () => this.show((this.tab + length - 1) % length) },
      { keys: this.views.map((_, at) => String(at + 1)), run: (key) => this.show(Number(key) - 1) },
      ...(this.status.cluster === undefined ? [] : [nextNode]),
      { keys: ['q'], hint: ['q', this.quitting], run: () => this.end() },
    ]
  }

  press(keys: string[]): void {
    for (const key of keys) {
      if (this.hasEnded) return
      this.notice = undefined
      if (key === 'ctrl-c') this.end()
      else if (this.question) this.answer(this.question, key)
      else if (!this.prompt || !this.type(this.prompt, key)) {
        const bindings = [...this.view.bindings(), ...this.bindings()]
        bindings.find((binding) => binding.keys.includes(key))?.run(key)
      }
    }
    this.update()
  }

  /** After a key or a resize. */
  update(): void {
    this.loader?.load(false)
    this.redraw(0)
  }

  ask(prompt: Prompt): void {
    this.prompt = prompt
  }

  confirm(text: string, action: (api: ApiClient) => Promise<string>): void {
    this.question = { text, action }
  }

  redraw(delay = REDRAW_DELAY_MS): void {
    if (this.hasEnded || (this.drawTimer && delay > 0)) return
    clearTimeout(this.drawTimer)
    this.drawTimer = setTimeout(() => {
      this.drawTimer = undefined
      this.draw()
    }, delay)
  }

  end(error?: unknown): void {
    this.hasEnded = true
    this.loader?.stop()
    clearTimeout(this.checkTimer)
    clearTimeout(this.drawTimer)
    this.settle(error)
  }

  private makeViews(): void {
    const tabs =
      this.status.source?.kind === 'subscriber'
        ? [TopicsView, FlowView, DoctorView, SparkplugView]
        : [Overview, SessionsView, TrieView, TopicsView, FlowView, DoctorView, RuntimeView, SparkplugView]
    this.views = tabs.map((Tab) => new Tab(this))
  }

  /** Creates new views, so that none shows one node's rows under another's name. */
  private switchNode(): void {
    const switched = (): void => {
      if (this.hasEnded) return
      this.makeViews()
      this.show(this.tab)
      this.redraw()
    }
    this.connection.nextNode().then(switched, (error) => this.fail(error))
  }

  private show(tab: number): void {
    this.tab = tab
    this.prompt = undefined
    this.loader?.stop()
    this.loader = new ViewLoader(this.view, this.connection.api, (error) => (error ? this.fail(error) : this.redraw()))
  }

  private checkLater(): void {
    const check = async (): Promise<void> => {
      const { unreachable } = this.connection
      await this.connection.check()
      if (this.hasEnded) return
      if (unreachable !== undefined && this.connection.unreachable === undefined) {
        // The question was about a client of the previous broker process.
        this.question = undefined
        this.show(this.tab)
      }
      if (this.notice && this.notice.until < performance.now()) this.notice = undefined
      this.redraw()
      this.checkLater()
    }
    this.checkTimer = setTimeout(() => check().catch((error) => this.end(error)), untilNextSecond())
  }

  /** Returns false for a key that the prompt does not handle, such as an arrow. */
  private type(prompt: Prompt, key: string): boolean {
    if (key === 'escape' || key === 'ctrl-u') prompt.value = ''
    else if (key === 'backspace') prompt.value = [...prompt.value].slice(0, -1).join('')
    else if ([...key].length === 1) prompt.value += key
    else if (key !== 'enter') return false
    if (prompt.value !== '' && prompt.fault?.(prompt.value)) return true
    const done = key === 'enter' || key === 'escape'
    if (done || prompt.live) prompt.set(prompt.value)
    if (done) this.prompt = undefined
    return true
  }

  private answer({ action }: NonNullable<Shell['question']>, key: string): void {
    this.question = undefined
    if (key.toLowerCase() !== 'y') return
    action(this.connection.api).then(
      (text) => {
        this.notify(text, false)
        this.loader?.load(true)
      },
      (error) => (error instanceof BrokerGone ? this.notify(error.message, true) : this.fail(error)),
    )
  }

  private fail(error: unknown): void {
    if (!(error instanceof UserError)) this.end(error)
    // The heading already reports a broker that has gone.
    else if (!(error instanceof BrokerGone)) this.notify(error.message, true)
  }

  private notify(text: string, failed: boolean): void {
    this.notice = { text, failed, until: performance.now() + NOTICE_MS }
    this.redraw()
  }
}
