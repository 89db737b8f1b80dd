import type { Topic } from '../topics/topic.js'
import type { RouteConfig } from './config.js'

export const CAPTURE = /\{(\d+)\}/g

interface Capture {
  /** The text between the capture before and this one. */
  before: string
  level: number
  /** A `#`, which takes every level from there on. */
  rest: boolean
  /** Where it is a whole level: the slash that goes with it if a `#` matched no level at all. */
  slash?: 'before' | 'after'
}

interface Template {
  captures: Capture[]
  end: string
}

const templates = new WeakMap<RouteConfig, Template>()

/** The index of each level of a filter that is a wildcard. */
export function wildcardLevels(filter: string): number[] {
  return filter.split('/').flatMap((level, index) => (level === '+' || level === '#' ? [index] : []))
}

function compile({ source, target }: RouteConfig): Template {
  const levels = wildcardLevels(source)
  const captures: Capture[] = []
  let from = 0
  for (const { 0: written, 1: number, index } of target.matchAll(CAPTURE)) {
    const end = index + written.length
    const rest = source.endsWith('#') && Number(number) === levels.length
    const capture: Capture = { before: target.slice(from, index), level: levels[Number(number) - 1], rest }
    from = end
    if (rest && capture.before.endsWith('/') && (target[end] ?? '/') === '/') {
      capture.slash = 'before'
      capture.before = capture.before.slice(0, -1)
    } else if (rest && index === 0 && target[end] === '/') {
      capture.slash = 'after'
      from++
    }
    captures.push(capture)
  }
  return { captures, end: target.slice(from) }
}

/** The topic of a route's copy. Captures can make it invalid, so the caller checks it. */
export function expandTarget(route: RouteConfig, topic: Topic): string {
  let template = templates.get(route)
  if (template === undefined) {
    template = compile(route)
    templates.set(route, template)
  }
  let expanded = ''
  for (const { before, level, rest, slash } of template.captures) {
    expanded += before
    if (level >= topic.levels) continue
    const text = topic.bytes.toString('utf8', topic.levelStart(level), rest ? topic.end : topic.levelEnds[level])
    expanded += slash === undefined ? text : slash === 'before' ? `/${text}` : `${text}/`
  }
  return expanded + template.end
}
