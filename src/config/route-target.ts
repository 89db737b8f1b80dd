import type { Topic } from '../topics/topic.js'
import type { RouteConfig } from './config.js'

export const CAPTURE = /\{(\d+)\}/g

interface Capture {
  level: number
  /** A `#`, which takes every level from there on. */
  rest: boolean
}

/** The parts of each level of a target. */
type Template = (string | Capture)[][]

const templates = new WeakMap<RouteConfig, Template>()

/** The index of each level of a filter that is a wildcard. */
export function wildcardLevels(filter: string): number[] {
  const levels = filter.split('/')
  return levels.map((_, index) => index).filter((index) => levels[index] === '+' || levels[index] === '#')
}

function compile({ source, target }: RouteConfig): Template {
  const levels = wildcardLevels(source)
  const captureOf = (nth: number): Capture => ({
    level: levels[nth - 1],
    rest: nth === levels.length && source.endsWith('#'),
  })
  // Splitting at a pattern with a group puts what the group matched at the odd indexes.
  const partsOf = (level: string): Template[number] =>
    level
      .split(CAPTURE)
      .flatMap((part, index): Template[number] => (index % 2 ? [captureOf(Number(part))] : part ? [part] : []))
  return target.search(CAPTURE) < 0 ? [[target]] : target.split('/').map(partsOf)
}

/** The topic of a route's copy. Captures can make it invalid, so the caller checks it. */
export function expandTarget(route: RouteConfig, topic: Topic): string {
  let template = templates.get(route)
  if (template === undefined) {
    template = compile(route)
    templates.set(route, template)
  }
  let expanded: string | undefined
  for (const parts of template) {
    // A `#` that matched no level takes its own level of the target with it.
    if (parts.length === 1 && typeof parts[0] !== 'string' && parts[0].level >= topic.levels) continue
    expanded = expanded === undefined ? '' : `${expanded}/`
    for (const part of parts) expanded += typeof part === 'string' ? part : captured(part, topic)
  }
  return expanded ?? ''
}

function captured({ level, rest }: Capture, topic: Topic): string {
  if (level >= topic.levels) return ''
  return topic.bytes.toString('utf8', topic.levelStart(level), rest ? topic.end : topic.levelEnd(level))
}
