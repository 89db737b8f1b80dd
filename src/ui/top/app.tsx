import chalk from 'chalk'
import { Box, useInput } from 'ink'
import type { ReactNode } from 'react'
import { printable } from '../../text/printable.js'
import { formatDuration, plural } from '../layout/format.js'
import { localTime, zoneOf } from '../layout/local-time.js'
import { keysOf } from './keys.js'
import type { Shell } from './shell.js'
import type { KeyBinding, Prompt } from './view.js'
import { shortCount, shortRate } from './widgets/numbers.js'
import { Lines } from './widgets/panel.js'
import { clip, columnsOf, dotted, fold, spread } from './widgets/text.js'

const SMALLEST = { columns: 60, rows: 18 }

export function App({ shell }: { shell: Shell }): ReactNode {
  useInput((input, key) => shell.press(keysOf(input, key)))
  const { size, terminal } = shell
  const { width } = size
  if (terminal.columns < SMALLEST.columns || terminal.rows < SMALLEST.rows) {
    return <Lines width={width} lines={fold(`top needs a window of ${SMALLEST.columns}x${SMALLEST.rows}.`, width)} />
  }
  return (
    <Box flexDirection="column">
      <Lines width={width} lines={[heading(shell, width), tabs(shell, width)]} />
      <Box {...size} flexDirection="column">
        {shell.view.draw(size)}
      </Box>
      <Lines width={width} lines={[footer(shell, width)]} />
    </Box>
  )
}

function heading({ connection: { status, unreachable, cluster } }: Shell, width: number): string {
  const { name, uptimeMs, clients, rates, alarms, source, endsAt } = status
  const title = ` ${chalk.bold.cyan('hubctl')} ${chalk.bold(printable(cluster ? `cluster ${status.cluster}, from ${name}` : name))}`
  // A subscriber's only alarm is a lost connection.
  const lost = source?.kind === 'subscriber' ? alarms[0]?.summary : unreachable
  if (lost !== undefined)
    return spread(`${title}  ${chalk.red(printable(lost))}`, chalk.red.bold('○ reconnecting '), width)
  if (source?.kind === 'subscriber') {
    const seen = dotted(
      `for ${formatDuration(uptimeMs)}`,
      plural(status.messages.received, 'message'),
      shortRate(rates.received),
    )
    return spread(`${title}  ${chalk.dim(seen)}`, chalk.green('● subscribed '), width)
  }
  const facts = dotted(
    source?.of && printable(source.of),
    endsAt === undefined && `up ${formatDuration(uptimeMs)}`,
    `${shortCount(clients)} ${clients === 1 ? 'client' : 'clients'}`,
    `${shortRate(rates.received)} in`,
    `${shortRate(rates.sent)} out`,
  )
  const health = alarms.length > 0 ? chalk.red.bold(`▲ ${plural(alarms.length, 'alarm')}`) : chalk.green('● no alarms')
  const state =
    endsAt === undefined ? !source && health : chalk.yellow(`■ as of ${localTime(endsAt)} ${zoneOf(endsAt)}`)
  return spread(`${title}  ${chalk.dim(facts)}`, `${state || chalk.green(`● ${source?.kind}`)} `, width)
}

function tabs({ views, tab }: Shell, width: number): string {
  const labels = views.map(({ title }, at) => {
    const number = width < 80 ? '' : `${at + 1} `
    if (at !== tab)
      return `${at < tab || width >= 90 ? ' ' : ''}${chalk.dim(number)}${title}${at > tab || width >= 90 ? ' ' : ''}`
    return chalk.level === 0 ? `[${number}${title}]` : chalk.cyan.inverse.bold(` ${number}${title} `)
  })
  return clip(` ${labels.join('')}`, width)
}

const hintText = ([key, does]: [string, string]): string => `${chalk.cyan(key)} ${chalk.dim(does)}`
const hints = (bindings: KeyBinding[]): string =>
  bindings.flatMap(({ hint }) => (hint ? hintText(hint) : [])).join('  ')

function footer(shell: Shell, width: number): string {
  const { prompt, question, notice } = shell
  if (prompt) return promptLine(prompt, width)
  if (question) {
    return spread(
      ` ${chalk.yellow.bold(printable(question.text))}`,
      `${hintText(['y', 'yes'])}  ${hintText(['n', 'no'])} `,
      width,
    )
  }
  const noticeText = notice && (notice.failed ? chalk.red : chalk.green)(printable(notice.text))
  return spread(` ${noticeText ?? hints(shell.view.bindings())}`, `${hints(shell.bindings())} `, width)
}

function promptLine({ label, value, fault }: Prompt, width: number): string {
  const wrong = value !== '' && fault?.(value)
  const help = wrong ? chalk.red(printable(wrong)) : `${hintText(['enter', 'keep'])}  ${hintText(['esc', 'clear'])}`
  const aside = `${clip(help, Math.floor(0.6 * width))} `
  // A long text is cut at its start, so that the cursor stays visible.
  const typed = [...printable(value)].slice(-width)
  while (typed.length > 0 && columnsOf(`${label}${typed.join('')}${aside}`) > width - 5) typed.shift()
  return spread(` ${chalk.bold.cyan(`${label}:`)} ${typed.join('')}█`, aside, width)
}
