import chalk from 'chalk'
import type { RouteAnswer } from '../../observe/route-test/route-test.js'
import type { HopView } from '../../observe/trace/lines.js'
import { printable } from '../../text/printable.js'
import { formatCount } from '../layout/format.js'
import { wrap } from '../layout/wrap.js'
import {
  bad,
  drawBranches,
  flagsText,
  good,
  hopBranches,
  permitBranch,
  spaced,
  type TreeBranch,
  topicText,
  unwantedBranch,
  whoText,
} from './message-tree.js'

const MAX_PUBLISHERS = 5

export function renderRouteAnswer(answer: RouteAnswer): string {
  const { hops, from, permit, source } = answer
  const sender = from && `from ${from.clientId ? whoText(from) : `user ${chalk.bold(printable(from.username ?? ''))}`}`
  const unwanted = (hop: HopView): TreeBranch => ({
    text: source === 'config' ? chalk.dim('any subscribers to this topic') : unwantedBranch(hop).text,
    children: nearestBranches(answer, hop),
  })
  const branches = [
    ...(permit ? (permit.allowed ? [permitBranch(permit)] : []) : [publishersBranch(answer)]),
    ...answer.hooks.map(hookBranch),
    ...hopBranches(hops, {
      forecast: true,
      home: answer.cluster && answer.node,
      unwanted,
      remarks: (hop) => nearestBranches(answer, hop),
    }),
  ]
  const head = spaced(topicText(answer.topic), flagsText(hops[0]), sender)
  return `${head}${drawBranches(branches)}\n${wrap('', '', chalk.dim(sourceText(answer)))}`
}

function sourceText({ source, node, file }: RouteAnswer): string {
  if (source === 'broker') return `From the running broker ${printable(node)}. Nothing was sent.`
  const config = file === undefined ? 'the default config' : `the config file ${printable(file)}`
  return `From ${config}, not a running broker, so no client's subscriptions show.`
}

function publishersBranch({ publishers = [], publisherCount = 0, whyNoPublisher = '' }: RouteAnswer): TreeBranch {
  if (publishers.length === 0) return { text: bad(`no client may publish here: ${printable(whyNoPublisher)}`) }
  if (publishers[0].kind === 'open') return { text: good(chalk.dim(publishers[0].why)) }
  const texts = publishers.slice(0, MAX_PUBLISHERS).map(({ username, clientId, why }) => {
    const name = username === undefined ? 'anonymous clients' : chalk.bold(printable(username))
    return `${name}${clientId ? ` with client id ${printable(clientId)}` : ''}  ${chalk.dim(printable(why))}`
  })
  if (publisherCount === 1) return { text: good(`may publish here: ${texts[0]}`) }
  if (publisherCount > texts.length) texts.push(chalk.dim(`and ${formatCount(publisherCount - texts.length)} more`))
  return { text: good('may publish here'), children: texts.map((text) => ({ text })) }
}

function hookBranch({ hook, plugins }: RouteAnswer['hooks'][number]): TreeBranch {
  const names = chalk.magenta(`plugin ${printable(plugins.join(', '))}`)
  const effect = hook === 'client.authorize' ? 'could overrule the permits' : 'could change or stop it'
  return { text: `${chalk.yellow('?')} ${names} ${effect}  ${chalk.dim(hook ?? 'not loaded offline')}` }
}

function nearestBranches({ nearest }: RouteAnswer, hop: HopView): TreeBranch[] {
  return nearest
    .filter(({ topic }) => topic === hop.topic)
    .map(({ filter, wantedBy, differences }) => ({
      text: `${chalk.yellow('≈ just misses')} ${chalk.cyan(printable(filter))}  ${chalk.dim(`of ${printable(wantedBy)}`)}`,
      children: differences.map(({ words }) => ({ text: printable(words) })),
    }))
}
