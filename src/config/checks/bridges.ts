import type { BridgeConfig, BridgeRule, Config } from '../config.js'
import type { KeyPath, Report } from '../diagnostic.js'
import { isEncrypted, parseListener, withoutQuery } from '../formats/urls.js'
import { refuseRepeats } from './repeats.js'
import { checkCaptures } from './routes.js'

export function checkBridges({ bridges, listen }: Config, report: Report): void {
  const login = ({ name, clientId = `of ${name}`, url }: BridgeConfig): string => `client id ${clientId} at ${url}`
  refuseRepeats(bridges, ['bridges'], ({ name }) => `bridge ${name}`, 'Rename one.', report)
  if (!report.failed('bridges'))
    refuseRepeats(bridges, ['bridges'], login, 'Each would evict the other.', report, withoutQuery)
  bridges.forEach((bridge, index) => {
    const path = ['bridges', index]
    if (report.failed(...path)) return
    const remote = parseListener(bridge.url)
    // Unlike `find`, `filter` skips the hole that an invalid listener leaves.
    const [own] = listen.filter(
      ({ host, port }) =>
        port === remote.port &&
        (host === remote.host || (remote.loopback && ['', '::', '0.0.0.0', 'localhost'].includes(host))),
    )
    if (own) report.error([...path, 'url'], `is this broker's own ${own.url}`, 'To copy topics here, use a route.')
    if (bridge.in.length + bridge.out.length === 0) report.warning(path, 'carries nothing', 'Add out or in.')
    for (const key of ['certificate', 'alpn'] as const) {
      if (bridge[key] && !isEncrypted(remote))
        report.warning([...path, key], 'is not used: the link is not encrypted', 'Use mqtts:// or wss://.')
    }
    for (const direction of ['out', 'in'] as const)
      for (const [at, rule] of bridge[direction].entries()) checkRule(rule, direction, [...path, direction, at], report)
    if (bridge.password !== undefined && bridge.username === undefined) {
      report.error([...path, 'password'], 'needs a username', 'Add one.')
    }
  })
}

function checkRule(
  { topic, prefix, target }: BridgeRule,
  direction: 'in' | 'out',
  path: KeyPath,
  report: Report,
): void {
  if (direction === 'in' && (target ?? prefix).startsWith('$')) {
    const key = target === undefined ? 'prefix' : 'target'
    report.error([...path, key], 'starts with $, which is kept for the broker', 'Only what goes out may have one.')
  }
  if (target === undefined) return
  if (prefix !== '') report.error([...path, 'prefix'], 'cannot go with a target', 'Put it at the start of the target.')
  checkCaptures(topic, target, [...path, 'target'], report)
}
