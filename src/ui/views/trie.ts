import chalk from 'chalk'
import type { TrieLine } from '../../api/operations/trie.js'
import { printable } from '../../text/printable.js'
import { formatCount } from '../layout/format.js'
import { drawBranches, type TreeBranch } from '../trace/message-tree.js'

const UNWRAPPED = 0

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
  const roots: TreeBranch[] = []
  /** For each depth, the list of siblings that the next line of that depth joins. */
  const open = [roots]
  for (const line of lines) {
    const { depth, more } = line
    open[depth + 1] = []
    open[depth].push({ text: labelOf(line), children: open[depth + 1] })
    if (more > 0) open[depth].push({ text: chalk.dim(`… ${formatCount(more)} more (--all)`) })
  }
  return roots.map(({ text, children = [] }) => text + drawBranches(children, '', UNWRAPPED)).join('\n')
}
