import type { PermitRule } from '../../auth/principals.js'
import { unbound } from '../../auth/rule-index.js'
import { covers, overlaps } from '../../topics/filter.js'
import { searchFilters } from '../../topics/filter-search.js'
import { Trie } from '../../topics/trie.js'
import type { Config, RouteConfig } from '../config.js'
import type { KeyPath, Report } from '../diagnostic.js'
import { CAPTURE, wildcardLevels } from '../route-target.js'
import { refuseRepeats } from './repeats.js'
import { TargetTopics } from './target-topics.js'

export function checkRoutes(config: Config, report: Report): void {
  const route = ({ source, target }: RouteConfig): string => `route ${source} → ${target}`
  refuseRepeats(config.routes, ['subscriptions'], route, 'Remove one.', report)
  config.routes.forEach(({ source, target }, index) => {
    checkCaptures(source, target, ['subscriptions', index, 'target', 'topic'], report)
  })
  checkUse(config, report)
}

export function checkCaptures(source: string, target: string, path: KeyPath, report: Report): void {
  const count = wildcardLevels(source).length
  const unmatched = [...target.matchAll(CAPTURE)].find(([, number]) => Number(number) < 1 || Number(number) > count)
  if (!unmatched) return
  const message = `${unmatched[0]} names no wildcard: the source ${source} has ${count || 'none'}`
  report.error(path, message, "{1} is the source's first + or #.")
}

/** The filters that publishers may publish to, or that subscribers may receive from. */
class PermitIndex {
  private readonly trie = new Trie<{ filter: string; denies: string[] }[]>()

  add(filter: string, denies: string[] = []): void {
    this.trie.ensure(filter, () => []).push({ filter, denies })
  }

  addRules(rules: PermitRule[], action: PermitRule['action']): void {
    const own = rules.filter((rule) => rule.action === action)
    const denies = own.filter(({ effect }) => effect === 'deny').map(({ filter }) => filter)
    for (const { effect, filter } of own) if (effect === 'permit') this.add(unbound(filter), denies)
  }

  canUse(topics: string): boolean {
    const found = searchFilters(this.trie, topics, 'overlaps', (alike) =>
      alike.find(({ filter, denies }) => overlaps(filter, topics) && !denies.some((deny) => covers(deny, topics))),
    )
    return found !== undefined
  }
}

/**
 * Warns of routes whose source nobody may publish to, or whose target nobody may subscribe to. Skipped with plugins or
 * a cluster, where the config does not list everyone who can.
 */
function checkUse(config: Config, report: Report): void {
  const { routes, bridges, plugins, cluster } = config
  const users = [config, ...Object.values(config.realms)].flatMap(({ principals, anonymous, others }) => [
    ...principals,
    ...[anonymous, others].filter((group) => group !== undefined),
  ])
  if (routes.length === 0 || users.length === 0 || plugins.length > 0 || cluster) return
  if (
    ['principals', 'anonymous', 'others', 'realms', 'bridges', 'plugins', 'cluster'].some((key) => report.failed(key))
  )
    return
  const [writers, readers] = [new PermitIndex(), new PermitIndex()]
  writers.add('$SYS/#')
  for (const { permissions } of users) {
    writers.addRules(permissions, 'pub')
    readers.addRules(permissions, 'sub')
  }
  for (const bridge of bridges) {
    for (const rule of bridge.in) writers.add(TargetTopics.ofBridge(rule).filter)
    for (const rule of bridge.out) readers.add(rule.topic)
  }
  const targets = routes.map((route) => TargetTopics.ofRoute(route).filter)
  routes.forEach(({ source }, index) => {
    writers.add(targets[index])
    readers.add(source)
  })
  routes.forEach(({ source, target }, index) => {
    const path = ['subscriptions', index]
    if (!writers.canUse(source)) {
      report.warning([...path, 'source', 'topic'], `nobody may publish to ${source}`, 'Add a pub permit for it.')
    }
    if (!readers.canUse(targets[index])) {
      report.warning([...path, 'target', 'topic'], `nobody may subscribe to ${target}`, 'Add a sub permit for it.')
    }
  })
}
