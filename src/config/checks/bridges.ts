import type { BridgeConfig, Config } from '../config.js'
import type { Report } from '../diagnostic.js'
import { isEncrypted, parseListener, withoutQuery } from '../urls.js'
import { refuseRepeats } from './repeats.js'

export function checkBridges({ bridges, listen }: Config, report: Report): void {
  const login = ({ clientId, url }: BridgeConfig): string => `client id ${clientId} at ${url}`
  refuseRepeats(bridges, ['bridges'], ({ name }) => `bridge ${name}`, 'Rename one.', report)
  if (!report.failed('bridges'))
    refuseRepeats(bridges, ['bridges'], login, 'Each would evict the other.', report, withoutQuery)
  bridges.forEach((bridge, index) => {
    const path = ['bridges', index]
    if (report.failed(...path)) return
    const remote = parseListener(bridge.url)
    // Unlike `find`, this passes over the hole that a bad listener leaves.
    const [own] = listen.filter(
      ({ host, port }) =>
        port === remote.port &&
        (host === remote.host || (remote.loopback && ['', '::', '0.0.0.0', 'localhost'].includes(host))),
    )
    if (own) report.error([...path, 'url'], `is this broker's own ${own.url}`, 'To copy topics here, use a route.')
    if (bridge.in.length + bridge.out.length === 0) report.warning(path, 'carries nothing', 'Add out or in.')
    if (bridge.certificate && !isEncrypted(remote)) {
      report.warning([...path, 'certificate'], 'is not used: the link is not encrypted', 'Use mqtts:// or wss://.')
    }
    if (bridge.password !== undefined && bridge.username === undefined) {
      report.error([...path, 'password'], 'needs a username', 'Add one.')
    }
  })
}
