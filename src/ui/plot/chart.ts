import chalk from 'chalk'
import { extremesOf, type Mark, type Plot, type Series } from '../../observe/plot/plot.js'
import type { TimeRange } from '../../observe/source/event-source.js'
import { printable } from '../../text/printable.js'
import { formatCount } from '../layout/format.js'
import { clip, clipMiddle, columnsOf, fit } from '../top/widgets/text.js'
import { numberText, timeTicks, type ValueAxis, valueAxis } from './axes.js'
import { Canvas, DOTS_ACROSS, DOTS_DOWN, type Paint } from './canvas.js'
import { panelsOf } from './panels.js'

const COLOURS = ['cyan', 'yellow', 'magenta', 'green', 'blueBright', 'redBright', 'white', 'greenBright'] as const
const MIN_PANEL_ROWS = 4
const TIME_AXIS_ROWS = 2
const LEGEND_DIGITS = 6
const MARKS: Record<Mark['kind'], { sign: string; paint: Paint; means: string }> = {
  gap: { sign: '░', paint: (text) => chalk.dim(text), means: 'not recorded' },
  disconnect: { sign: '○', paint: (text) => chalk.yellow(text), means: 'sender disconnected' },
  broken: { sign: '×', paint: (text) => chalk.red.bold(text), means: "sender's connection broke" },
}

interface Size {
  width: number
  height: number
}

/** A chart with its axes and legend, in exactly `size.height` lines if there is room for it. Empty without points. */
export function renderChart(plot: Plot, range: TimeRange, size: Size): string[] {
  return plot.series.size === 0 ? [] : new Chart(plot, range).lines(size)
}

class Chart {
  private readonly series: Series[]
  private readonly marks: Mark[]
  private readonly range: TimeRange
  /** The width of the area that the lines are drawn in. */
  private columns = 0

  constructor(
    private readonly plot: Plot,
    { since, until }: TimeRange,
  ) {
    this.series = [...plot.series.values()].sort(
      (one, other) => Number(one.subject > other.subject) - Number(one.subject < other.subject),
    )
    this.range = { since: Math.min(since, until - 1000), until }
    this.marks = plot.marks.filter(({ kind, from, to }) =>
      kind === 'gap' ? to > this.range.since && from < until : to >= this.range.since && from <= until,
    )
  }

  lines({ width, height }: Size): string[] {
    const legend = [...this.legend(width), ...this.key(width)]
    const rows = Math.max(2, height - TIME_AXIS_ROWS - legend.length)
    const panels = panelsOf(this.series, Math.floor((rows + 1) / (MIN_PANEL_ROWS + 1)))
    const axes = panels.map(({ low, high }, at) =>
      valueAxis(low, high, Math.floor((rows + 1 + at) / panels.length) - 1),
    )
    const margin = Math.max(...axes.flatMap(({ labels }) => labels.map(({ length }) => length)))
    this.columns = Math.max(2, width - margin - 2)
    const signs = this.signs()
    const blank = ' '.repeat(margin + 1)
    const drawn = panels.flatMap(({ series }, at) => [
      ...(at > 0 ? [chalk.dim(`${blank}├${'┄'.repeat(this.columns)}`)] : []),
      ...this.panel(series, axes[at], signs).map((row, index) => {
        const label = axes[at].labels[index]
        return `${label.padStart(margin)} ${chalk.dim(label ? '┤' : '│')}${row}`
      }),
    ])
    return [...drawn, ...this.timeAxis(blank, signs), ...legend].map((line) => clip(line, width))
  }

  /** In dots from the left. */
  private xOf(at: number): number {
    const { since, until } = this.range
    return Math.round(Math.min(1, Math.max(0, (at - since) / (until - since))) * (DOTS_ACROSS * this.columns - 1))
  }

  private columnOf(at: number): number {
    return Math.floor(this.xOf(at) / DOTS_ACROSS)
  }

  private paintOf(series: Series): Paint {
    return chalk[COLOURS[this.series.indexOf(series) % COLOURS.length]]
  }

  /** The most telling mark of each column. */
  private signs(): (Mark['kind'] | undefined)[] {
    const signs = new Array<Mark['kind'] | undefined>(this.columns).fill(undefined)
    for (const kind of Object.keys(MARKS) as Mark['kind'][])
      for (const mark of this.marks)
        if (mark.kind === kind) signs.fill(kind, this.columnOf(mark.from), this.columnOf(mark.to) + 1)
    return signs
  }

  private panel(shown: Series[], axis: ValueAxis, signs: (Mark['kind'] | undefined)[]): string[] {
    const rows = axis.labels.length
    const canvas = new Canvas(this.columns, rows)
    const yOf = (value: number): number =>
      Math.max(0, Math.min(DOTS_DOWN * rows - 1, Math.round(DOTS_DOWN * axis.rowOf(value) + 1.49)))
    for (const series of shown) {
      const { list } = series.samples
      const paint = this.paintOf(series)
      const isSwitch = list.every(({ value }) => value === 0 || value === 1)
      const isBroken = this.breaksOf(series)
      for (const [index, { at, value }] of list.entries()) {
        const previous = index > 0 && !isBroken(list[index - 1].at, at) ? list[index - 1] : list[index]
        const [x, y, lastX, lastY] = [this.xOf(at), yOf(value), this.xOf(previous.at), yOf(previous.value)]
        // A switch holds its value until it changes.
        if (isSwitch) canvas.line(lastX, lastY, x, lastY, paint)
        canvas.line(isSwitch ? x : lastX, lastY, x, y, paint)
      }
      // The number tells lines apart where there is no colour.
      const { at, value } = list[list.length - 1]
      if (this.series.length > 1) canvas.label(this.xOf(at), yOf(value), String(this.series.indexOf(series) + 1), paint)
    }
    return canvas.rows((column) => (signs[column] === 'gap' ? chalk.dim(MARKS.gap.sign) : ' '))
  }

  /** No line is drawn across a gap or a broken connection. The function takes intervals in the order of time. */
  private breaksOf({ senders }: Series): (from: number, to: number) => boolean {
    const breaks = this.marks
      .filter(({ kind, clientId }) => kind !== 'disconnect' && (clientId === undefined || senders.has(clientId)))
      .sort((one, other) => one.from - other.from)
    let next = 0
    return (from, to) => {
      while (breaks[next]?.to < from) next++
      const mark = breaks[next]
      // Points within a gap are what thinning left, and are joined.
      return mark?.from < to && !(mark.from <= from && to <= mark.to)
    }
  }

  private timeAxis(blank: string, signs: (Mark['kind'] | undefined)[]): string[] {
    const rule = new Array<string>(this.columns).fill('─')
    let labels = ''
    for (const { at, label } of timeTicks(this.range, this.columns)) {
      const column = this.columnOf(at)
      const start = Math.min(
        blank.length + 1 + column - (label.length >> 1),
        blank.length + 1 + this.columns - label.length,
      )
      rule[column] = '┬'
      if (start > labels.length || labels === '') labels = labels.padEnd(start) + label
    }
    const marked = rule.map((character, column) => {
      const mark = signs[column] && MARKS[signs[column]]
      return mark ? mark.paint(mark.sign) : chalk.dim(character)
    })
    return [`${blank}${chalk.dim('└')}${marked.join('')}`, labels]
  }

  private legend(width: number): string[] {
    const oneSubject = this.series.every(({ subject }) => subject === this.series[0].subject)
    const entries = this.series.map((series, index) => {
      const { subject, field, samples } = series
      const { low, high } = extremesOf([series])
      const name = field === '.' ? subject : oneSubject && this.series.length > 1 ? field : `${subject} ${field}`
      const figures = [samples.list[samples.list.length - 1].value, low, high].map((value) =>
        numberText(value, LEGEND_DIGITS),
      )
      return {
        sign: this.paintOf(series)(this.series.length > 1 ? `${index + 1} ━` : '━'),
        name: printable(name),
        figures,
      }
    })
    const widths = [0, 1, 2].map((at) => Math.max(...entries.map(({ figures }) => figures[at].length)))
    const figuresText = (figures: string[]): string =>
      ['last', 'min', 'max'].map((title, at) => `  ${chalk.dim(title)} ${figures[at].padStart(widths[at])}`).join('')
    const longest = Math.max(...entries.map(({ name }) => columnsOf(name)))
    const room = Math.min(longest, Math.max(16, width - 4 - columnsOf(figuresText(entries[0].figures))))
    return entries.map(
      ({ sign, name, figures }) => `${sign} ${fit(clipMiddle(name, room), room)}${figuresText(figures)}`,
    )
  }

  private key(width: number): string[] {
    const { size } = this.plot.leftOut
    const used = Object.entries(MARKS).filter(([kind]) => this.marks.some((mark) => mark.kind === kind))
    const signs = used.map(([, { sign, paint, means }]) => `${paint(sign)} ${chalk.dim(means)}`)
    const more = size > 0 && chalk.yellow(`… ${formatCount(size)} more series not drawn`)
    const lines: string[] = []
    for (const part of more ? [...signs, more] : signs) {
      if (lines.length > 0 && columnsOf(`${lines.at(-1)}  ${part}`) <= width) lines[lines.length - 1] += `  ${part}`
      else lines.push(part)
    }
    return lines
  }
}
