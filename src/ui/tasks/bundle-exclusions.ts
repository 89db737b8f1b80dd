import type { SavedState } from '../../api/observer/saved-state.js'
import type { RecorderConfig } from '../../config/config.js'
import type { Finding } from '../../observe/doctor/findings.js'
import { covers, overlaps } from '../../topics/filter.js'
import { plural } from '../layout/format.js'
import { withoutPayloads } from './bundle-state.js'

/** The part of `config show` that says what must stay off the disk. */
interface Settings {
  recorder?: Partial<Pick<RecorderConfig, 'exclude' | 'payloads'>>
  subscriptions?: { source: { topic: string }; target: { topic: string } }[]
}

type Link = [from: string, to: string]

/** The state comes from the broker's memory, so it has what the recorder's settings keep off the disk. */
export function withoutExcluded(state: SavedState): SavedState {
  const settings = (state.config ?? {}) as Settings
  const filters = excludedFilters(settings)
  const isKept = ({ topic }: { topic: string }): boolean => !filters.some((filter) => covers(filter, topic))
  const names = [...new Set([...state.topics, ...state.retained].flatMap((row) => (isKept(row) ? [] : row.topic)))]
  const namesOne = ({ summary }: Finding): boolean => {
    const text = `${summary.replaceAll(', ', ' ')} `
    return names.some((topic) => text.includes(` ${topic.replaceAll(', ', ' ')} `))
  }
  const findings = state.report.findings.filter((finding) => !namesOne(finding))
  const counts = `${plural(names.length, 'topic')} and ${plural(state.report.findings.length - findings.length, 'finding')}`
  const kept: SavedState = {
    ...state,
    report: { ...state.report, findings },
    topics: state.topics.filter(isKept),
    retained: state.retained.filter(isKept),
    missing: names.length === 0 ? state.missing : [...state.missing, `recorder.exclude leaves out ${counts}`],
  }
  return settings.recorder?.payloads === false ? withoutPayloads(kept) : kept
}

/** A route's copy has the same payload, so this adds what is routed to an excluded topic, and every copy of either. */
function excludedFilters({ recorder, subscriptions = [] }: Settings): string[] {
  const routes = subscriptions.map(({ source, target }): Link => [source.topic, filterOf(source.topic, target.topic)])
  const backwards = routes.map(([source, target]): Link => [target, source])
  return reached(reached(recorder?.exclude ?? [], backwards), routes)
}

function reached(start: string[], links: Link[]): string[] {
  const filters = new Set(start)
  for (const filter of filters) for (const [from, to] of links) if (overlaps(filter, from)) filters.add(to)
  return [...filters]
}

/** A filter that matches every topic that a route's target can become. */
function filterOf(source: string, target: string): string {
  const wildcards = source.split('/').filter((level) => level === '+' || level === '#')
  const levels = target.split('/').map((level) => {
    const filled = [...level.matchAll(/\{(\d+)\}/g)].map(([, number]) => wildcards[Number(number) - 1])
    return filled.length === 0 ? level : filled.includes('#') ? '#' : '+'
  })
  return levels.slice(0, levels.indexOf('#') + 1 || undefined).join('/')
}
