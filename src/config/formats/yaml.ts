import {
  type AliasEvent,
  CORE_SCHEMA,
  EVENT_ID,
  type Event,
  getScalarValue,
  type MappingEvent,
  parseEvents,
  SCALAR_STYLE,
  type ScalarEvent,
  type SequenceEvent,
  YAMLException,
} from 'js-yaml'
import type { KeyPath, Position, Report, Severity } from '../diagnostic.js'

const MAX_DEPTH = 64
/** How many values aliases may add to those written in the file. A long text counts as several values. */
const MAX_ALIASED_VALUES = 1_000_000
const CHARACTERS_PER_VALUE = 64
const ENVIRONMENT_VARIABLE = /\{\{ ?\.(\w+) ?\}\}/g
const LIKE_A_VARIABLE = /^(\$\{\w+\}|\{\{ ?\w+ ?\}\})$/
const ADD_SETTINGS = 'If it was cut short, restore it. `hubctl init` writes one to start from.'
const QUOTE_FIX = 'If it is meant as text, put it in single quotes.'

interface YamlNode {
  value: unknown
  offset: number
  keyOffset?: number
  children?: Map<string | number, YamlNode>
  /** How many values the node holds, with every alias expanded. */
  weight: number
}

/** Parses a config's YAML, and sets `report.locate` to find values in it. Returns undefined after a syntax error. */
export function readYaml(source: string, report: Report): unknown {
  const reader = new YamlReader(source, report)
  try {
    return reader.read()
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error
    reader.syntaxError(error)
    return undefined
  }
}

/**
 * Builds values from js-yaml's events, because its own constructor keeps no positions and loses how numbers were
 * written.
 */
class YamlReader {
  private events: Event[] = []
  private next = 0
  private aliased = 0
  private readonly anchors = new Map<string, YamlNode>()
  private readonly lineStarts = [0]

  constructor(
    private readonly source: string,
    private readonly report: Report,
  ) {
    for (const end of source.matchAll(/\r\n?|\n/g)) this.lineStarts.push(end.index + end[0].length)
  }

  read(): unknown {
    this.events = parseEvents(this.source, { maxDepth: MAX_DEPTH })
    const documents: YamlNode[] = []
    // Each document is an opening event, one node and a closing event.
    for (; this.next++ < this.events.length; this.next++) documents.push(this.node(0, false))
    this.events = []
    const [root, second] = documents.filter(({ value }) => value !== null)
    if (second)
      this.addDiagnostic('error', second.offset, 'a second YAML document starts here', 'Remove the --- line above it.')
    if (!root) {
      // A failed copy or a full disk can leave an empty file.
      this.addDiagnostic(
        'warning',
        0,
        'the file has no settings, so any client on this machine may do anything',
        ADD_SETTINGS,
      )
      return {}
    }
    this.report.locate = (path, part) => this.locate(root, path, part)
    return root.value
  }

  syntaxError({ reason, mark }: YAMLException): void {
    const offset = mark?.position ?? 0
    const { line } = this.position(offset)
    const nearby = this.source.slice(this.lineStarts[Math.max(line - 2, 0)], this.lineStarts[line])
    let fix =
      'Check the indentation and brackets here and just above, and put text with : # * & ! % { in single quotes.'
    if (/[[,] *#/.test(nearby)) fix = "An unquoted # starts a comment: write '#'."
    if (/^ *\t/m.test(nearby)) fix = 'Indent with spaces, not tabs.'
    if (nearby.includes('\u00a0')) fix = 'There is a no-break space here: replace it with a plain one.'
    if (nearby.includes('```')) fix = 'Remove the ``` lines.'
    // The rest of a reason, like the exception's message, may quote a password.
    this.addDiagnostic('error', offset, `not valid YAML: ${reason.replace(/(: | ["!]).*/s, '')}`, fix)
  }

  private locate(root: YamlNode, path: KeyPath, part?: 'key'): Position {
    let node = root
    for (const step of path) {
      const child = node.children?.get(step)
      if (!child) break
      node = child
    }
    return this.position((part && node.keyOffset) ?? node.offset)
  }

  private position(offset: number): Position {
    let low = 0
    for (let high = this.lineStarts.length; high - low > 1; ) {
      const middle = (low + high) >> 1
      if (this.lineStarts[middle] <= offset) low = middle
      else high = middle
    }
    return { line: low + 1, column: offset - this.lineStarts[low] + 1 }
  }

  private addDiagnostic(severity: Severity, offset: number, message: string, fix: string): void {
    this.report.add(severity, [], message, fix, this.position(offset))
  }

  /**
   * `near` is the position to use for an empty value. `typed` is set inside a plugin's options, which have no schema.
   */
  private node(near: number, typed: boolean): YamlNode {
    const event = this.events[this.next++] as ScalarEvent | SequenceEvent | MappingEvent | AliasEvent
    if (event.type === EVENT_ID.ALIAS) return this.alias(event)
    if (event.tagStart >= 0 && this.source.slice(event.tagStart, event.tagEnd) !== '!!str') {
      this.addDiagnostic('error', event.tagStart, 'a leading ! makes a YAML tag, which has no meaning here', QUOTE_FIX)
    }
    let node: YamlNode
    if (event.type === EVENT_ID.SCALAR) node = this.scalar(event, near, typed)
    else node = event.type === EVENT_ID.SEQUENCE ? this.sequence(event, typed) : this.mapping(event, typed)
    if (event.anchorStart >= 0) this.anchors.set(this.source.slice(event.anchorStart, event.anchorEnd), node)
    return node
  }

  private alias({ anchorStart, anchorEnd }: AliasEvent): YamlNode {
    const offset = anchorStart - 1
    const target = this.anchors.get(this.source.slice(anchorStart, anchorEnd))
    if (!target) YAMLException.throwAt(this.source, offset, 'a leading * makes an alias, and no anchor has this name')
    this.aliased += target.weight
    if (this.aliased > MAX_ALIASED_VALUES) {
      YAMLException.throwAt(this.source, offset, `aliases expand to more than ${MAX_ALIASED_VALUES} values`)
    }
    return { ...target, offset }
  }

  private scalar(event: ScalarEvent, near: number, typed: boolean): YamlNode {
    const quoted = event.style === SCALAR_STYLE.SINGLE_QUOTED || event.style === SCALAR_STYLE.DOUBLE_QUOTED
    const offset = event.valueStart < 0 ? near : event.valueStart - Number(quoted)
    const text = this.withEnvironment(getScalarValue(this.source, event), offset)
    if (!typed && LIKE_A_VARIABLE.test(text)) {
      this.addDiagnostic(
        'warning',
        offset,
        'this looks like a variable, but is taken as it is written',
        "Write '{{.NAME}}'.",
      )
    }
    let value: unknown = text
    if (event.style === SCALAR_STYLE.PLAIN && event.tagStart < 0) {
      // Elsewhere the schema decides what is a number, so that a password such as 000123 keeps its zeros.
      if (typed) value = CORE_SCHEMA.resolveImplicitScalarTag(text).value
      else if (/^(|~|null|Null|NULL)$/.test(text)) value = null
    }
    return {
      value,
      offset,
      keyOffset: undefined,
      children: undefined,
      weight: 1 + Math.floor(text.length / CHARACTERS_PER_VALUE),
    }
  }

  private withEnvironment(text: string, offset: number): string {
    if (!text.includes('{{')) return text
    return text.replace(ENVIRONMENT_VARIABLE, (written, name: string) => {
      if (Object.hasOwn(process.env, name)) return process.env[name] as string
      this.addDiagnostic(
        'error',
        offset,
        `the environment variable ${name} is not set`,
        'Set it, or write the value here.',
      )
      return written
    })
  }

  private closes(): boolean {
    const closes = this.events[this.next].type === EVENT_ID.POP
    if (closes) this.next++
    return closes
  }

  private sequence({ start }: SequenceEvent, typed: boolean): YamlNode {
    const children = new Map<number, YamlNode>()
    while (!this.closes()) children.set(children.size, this.node(start, typed))
    const items: unknown[] = []
    for (const { value } of children.values()) items.push(value)
    return collection(items, start, children)
  }

  private mapping({ start }: MappingEvent, typed: boolean): YamlNode {
    const children = new Map<string | number, YamlNode>()
    const merged: YamlNode[] = []
    while (!this.closes()) {
      const key = this.node(start, false)
      const name = String(key.children ? '' : key.value)
      const written = this.events[this.next]
      const child = this.node(key.offset, typed || name === 'options')
      child.keyOffset = key.offset
      if (name === 'password') this.checkCutShort(written)
      const first = children.get(name)
      if (key.children) YAMLException.throwAt(this.source, start, 'a key must be text, and {{.NAME}} needs quotes')
      else if (name === '<<') merged.push(...(Array.isArray(child.value) ? (child.children?.values() ?? []) : [child]))
      else if (!first) children.set(name, child)
      else {
        const { line } = this.position(first.keyOffset ?? start)
        this.addDiagnostic(
          'error',
          key.offset,
          `this key is already given on line ${line}`,
          'Keep one, or join the two.',
        )
      }
    }
    for (const base of merged) this.merge(base, children)
    const entries: [string | number, unknown][] = []
    for (const [name, { value }] of children) entries.push([name, value])
    return collection(Object.fromEntries(entries), start, children)
  }

  private merge(base: YamlNode, into: Map<string | number, YamlNode>): void {
    if (!base.children || Array.isArray(base.value)) {
      this.addDiagnostic(
        'error',
        base.offset,
        '<< can merge only keys and their values',
        'Point it at a mapping: <<: *name.',
      )
      return
    }
    for (const [name, child] of base.children) if (!into.has(name)) into.set(name, child)
  }

  private checkCutShort(password: Event): void {
    if (password.type !== EVENT_ID.SCALAR || password.style !== SCALAR_STYLE.PLAIN || password.valueStart < 0) return
    if (password.anchorStart >= 0 || /^ #\S/.test(this.source.slice(password.valueEnd, password.valueEnd + 3))) {
      const message = 'a leading &word, or a # after a space, is YAML and not part of this password'
      this.addDiagnostic('warning', password.valueStart, message, 'Put the whole password in single quotes.')
    }
  }
}

function collection(value: unknown, offset: number, children: Map<string | number, YamlNode>): YamlNode {
  let weight = 1
  for (const child of children.values()) weight += child.weight
  return { value, offset, keyOffset: undefined, children, weight }
}
