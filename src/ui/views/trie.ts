import chalk from 'chalk'
import type { TrieLine } from '../../api/operations/trie.js'
import { printable } from '../../text/printable.js'
import { formatCount } from '../format.js'

function labelOf({ level, filter, depth, subscribers, subscriberCount, routes }: TrieLine): string {
  const name = printable(depth === 0 ? filter : level) || chalk.dim('(empty)')
  const names = subscribers.map(({ clientId, qos, online, group, node }) => {
    const notes = [`q${qos}`, node && `on ${node}`, group && `group ${group}`, !online && 'offline']
      .filter(Boolean)
      .join(', ')
    return `${(online ? chalk.green : chalk.yellow)(printable(clientId))} ${chalk.dim(printable(`(${notes})`))}`
  })
  if (subscriberCount > names.length) names.push(chalk.dim(`and ${formatCount(subscriberCount - names.length)} more`))
  const copies = routes.map(
    ({ target, line }) => chalk.cyan(`→ ${printable(target)}`) + (line ? chalk.dim(` (line ${line})`) : ''),
  )
  return [level === '+' || level === '#' ? chalk.magenta(name) : name, ...copies, ...names].join('  ')
}

/** The lines come depth first. */
export function renderTrie(lines: TrieLine[]): string {
  const drawn: string[] = []
  /** The branch that is being drawn, by depth. */
  const path: TrieLine[] = []
  const ends = ({ last, more }: TrieLine): boolean => last && more === 0
  const draw = (text: string, end: boolean): void => {
    const stems = path.slice(1).map((above) => (ends(above) ? '   ' : '│  '))
    drawn.push((path.length === 0 ? '' : chalk.dim(`${stems.join('')}${end ? '└─' : '├─'} `)) + text)
  }
  const climbTo = (depth: number): void => {
    while (path.length > depth) {
      const more = path.pop()?.more
      if (more) draw(chalk.dim(`… ${formatCount(more)} more (--all)`), true)
    }
  }
  for (const line of lines) {
    climbTo(line.depth)
    draw(labelOf(line), ends(line))
    path.push(line)
  }
  climbTo(0)
  return drawn.join('\n')
}
