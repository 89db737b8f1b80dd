import chalk from 'chalk'
import type { AnswerSource } from '../../observe/route-test/asker.js'
import type { RouteAnswer } from '../../observe/route-test/route-test.js'
import type { SubscribeAnswer } from '../../observe/route-test/subscribe-test.js'
import type { HopView } from '../../observe/trace/lines.js'
import { printable } from '../../text/printable.js'
import { formatCount, plural } from '../layout/format.js'
import { wrap } from '../layout/wrap.js'
import {
  atLine,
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

const MAX_NAMED = 5

export const renderRouteAnswer = (answer: RouteAnswer | SubscribeAnswer): string =>
  `${answerTree(answer)}\n${wrap('', '', chalk.dim(sourceText(answer)))}`

export const answerTree = (answer: RouteAnswer | SubscribeAnswer): string =>
  'hops' in answer ? publishTree(answer) : subscribeTree(answer)

function askerText(from: NonNullable<RouteAnswer['from']>): string {
  if (from.clientId) return whoText(from)
  return from.username === undefined ? 'an anonymous client' : `user ${chalk.bold(printable(from.username))}`
}

function subscribeTree(answer: SubscribeAnswer): string {
  const { from, permit, gets, subscribers = [], subscriberCount = 0, routes, routeCount, retained } = answer
  const nobody = { text: bad('no client may subscribe to it') }
  const branches = [
    permit
      ? permitBranch(permit)
      : subscriberCount === 0
        ? nobody
        : whoMayBranch('subscribe', subscribers, subscriberCount),
    ...openQuestions(answer),
    ...(permit?.allowed && gets === 'none' ? [{ text: bad('it is accepted, but is sent nothing') }] : []),
    ...routes.slice(0, MAX_NAMED).map(({ source, target, line }) => ({
      text: `${chalk.blue('↳')} ${chalk.dim(printable(`copies from route ${source} → ${target}${atLine(line)}`))}`,
    })),
  ]
  if (routeCount > MAX_NAMED) branches.push({ text: chalk.dim(`and ${plural(routeCount - MAX_NAMED, 'more route')}`) })
  if (retained) {
    const withheld = retained.withheld > 0 && chalk.red(`${formatCount(retained.withheld)} withheld`)
    branches.push({
      text: spaced(`${chalk.green('→')} ${plural(retained.sent, 'retained message')} would be sent`, withheld),
    })
  }
  return `${spaced(`subscribe ${topicText(answer.filter)}`, from && `as ${askerText(from)}`)}${drawBranches(branches)}`
}

function publishTree(answer: RouteAnswer): string {
  const { hops, from, permit, source } = answer
  const sender = from && `from ${askerText(from)}`
  const unwanted = (hop: HopView): TreeBranch => ({
    text: source === 'config' ? chalk.dim('any subscribers to this topic') : unwantedBranch(hop).text,
    children: nearestBranches(answer, hop),
  })
  const branches = [
    ...(permit ? (permit.allowed ? [permitBranch(permit)] : []) : [publishersBranch(answer)]),
    ...openQuestions(answer),
    ...hopBranches(hops, {
      forecast: true,
      home: answer.cluster && answer.node,
      unwanted,
      remarks: (hop) => nearestBranches(answer, hop),
    }),
  ]
  const head = spaced(topicText(answer.topic), flagsText(hops[0]), sender)
  return `${head}${drawBranches(branches)}`
}

function sourceText({ source, node, file }: AnswerSource): string {
  if (source === 'broker') return `From the running broker ${printable(node)}. Nothing was sent.`
  const config = file === undefined ? 'the default config' : `the config file ${printable(file)}`
  return `From ${config}, not a running broker, so no client's subscriptions show.`
}

function publishersBranch({ publishers = [], publisherCount = 0, whyNoPublisher = '' }: RouteAnswer): TreeBranch {
  if (publishers.length === 0) return { text: bad(`no client may publish here: ${printable(whyNoPublisher)}`) }
  return whoMayBranch('publish here', publishers, publisherCount)
}

function whoMayBranch(action: string, first: NonNullable<RouteAnswer['publishers']>, count: number): TreeBranch {
  if (first[0].kind === 'open') return { text: good(chalk.dim(first[0].why)) }
  const texts = first.slice(0, MAX_NAMED).map(({ kind, username, clientId, why }) => {
    const name = username === undefined ? 'anonymous clients' : chalk.bold(printable(username))
    const who = kind !== 'token' ? name : username === '%u' ? 'any token' : `a token for ${name}`
    return `${who}${clientId ? ` with client id ${printable(clientId)}` : ''}  ${chalk.dim(printable(why))}`
  })
  if (count === 1) return { text: good(`may ${action}: ${texts[0]}`) }
  if (count > texts.length) texts.push(chalk.dim(`and ${formatCount(count - texts.length)} more`))
  return { text: good(`may ${action}`), children: texts.map((text) => ({ text })) }
}

/** What could still change the answer. */
function openQuestions({ hooks, uncheckedBans, allowed }: RouteAnswer | SubscribeAnswer): TreeBranch[] {
  const branches = hooks.map(hookBranch)
  if (uncheckedBans === undefined || !allowed) return branches
  const text = `${chalk.yellow('?')} ${plural(uncheckedBans, 'address ban')} could keep it out  ${chalk.dim('check with --address')}`
  return [...branches, { text }]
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
