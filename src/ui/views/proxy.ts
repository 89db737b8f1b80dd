import chalk, { chalkStderr } from 'chalk'
import { isEncrypted } from '../../config/formats/urls.js'
import type { CopingReport } from '../../proxy/faults/coping.js'
import type { ProxyOptions } from '../../proxy/options.js'
import { printable } from '../../text/printable.js'
import { formatCount, plural } from '../layout/format.js'
import { bad, drawBranches, good } from '../trace/message-tree.js'

const SHOWN_WAITS = 8

/** What `proxy` prints once it listens. */
export function renderProxyBanner(options: ProxyOptions, urls: string[], dataFolder: string | undefined): string {
  const { name, to, listen, proxyHeader, faults = [], seed } = options
  const exposed = listen.some(({ loopback }) => !loopback)
  const rows = [
    ...urls.map((url) => ['listening', url]),
    ['broker', to.shown],
    [
      'address',
      proxyHeader
        ? "the broker will see every client at the proxy's address, unless it reads the PROXY header"
        : "the broker will see every client at the proxy's address, and apply that address's rules",
    ],
    exposed && to.loopback && ['warning', 'whoever reaches this proxy looks local to the broker'],
    exposed && to.certificate?.cert && ['warning', "whoever reaches this proxy logs in with --cert's identity"],
    isEncrypted(to) &&
      listen.some((each) => !each.loopback && !isEncrypted(each)) && [
        'warning',
        'passwords reach this proxy unencrypted',
      ],
    ['recording', dataFolder ?? 'in memory only'],
    ...faults.map(({ text }) => ['fault', text]),
    faults.length > 0 && ['seed', `${seed} (Ctrl-C stops, and reports how the clients coped)`],
    ['try', "hubctl trace '#'   hubctl top   hubctl doctor   (in another terminal)"],
  ].filter((row) => Array.isArray(row))
  const lines = rows.map(([label, text]) => `  ${chalkStderr.dim(label.padEnd(9))}  ${printable(text)}`)
  return [`${chalkStderr.bold('hubctl proxy')} is running as ${printable(name)}`, ...lines].join('\n')
}

export function renderCoping(reports: CopingReport[]): string {
  if (reports.length === 0) return 'No fault was injected: no packet matched a rule.'
  const sections = reports.map((report) => {
    const faults = Object.entries(report.faults).map(([action, count]) => `${action} ×${formatCount(count)}`)
    const verdicts = [...resendLines(report), ...subscriptionLines(report), ...reconnectLines(report)]
    const branches = (verdicts.length > 0 ? verdicts : [neutral('it stayed connected, with nothing to resend')]).map(
      (text) => ({ text }),
    )
    return `${chalk.bold(printable(report.clientId))}  ${faults.join(', ')}${drawBranches(branches, '  ', process.stdout.columns)}`
  })
  return sections.join('\n')
}

const neutral = (text: string): string => `${chalk.dim('·')} ${text}`

function resendLines({ unacknowledged, keepsSession }: CopingReport): string[] {
  const { resentWithDup, resentWithoutDup, resentAsNew, resentPubrel, notResent } = unacknowledged
  const never = `did not resend ${plural(notResent, 'unacknowledged message')}`
  return [
    resentWithDup > 0 && good(`resent ${plural(resentWithDup, 'message')} with DUP`),
    resentPubrel > 0 && good(`resent PUBREL for ${plural(resentPubrel, 'message')}`),
    resentWithoutDup > 0 && (keepsSession ? bad : neutral)(`resent ${plural(resentWithoutDup, 'message')} without DUP`),
    resentAsNew > 0 && (keepsSession ? bad : neutral)(`resent ${plural(resentAsNew, 'message')} under a new packet id`),
    notResent > 0 && (keepsSession ? bad(never) : neutral(`${never}; with a clean session, MQTT does not ask it to`)),
  ].filter((line) => line !== false)
}

function subscriptionLines({ subscriptions: { lost, missing } }: CopingReport): string[] {
  if (missing.length > 0) return [bad(`did not subscribe again to ${printable(missing.join(', '))}`)]
  return lost > 0 ? [good('subscribed again when its session was new')] : []
}

function reconnectLines({ reconnects: { waitsMs, backOff, cameBack } }: CopingReport): string[] {
  const waits = waitsMs.flat()
  const shown = waits.slice(0, SHOWN_WAITS).map((ms) => (ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`))
  const after = `after ${shown.join(', ')}${waits.length > SHOWN_WAITS ? ', …' : ''}`
  const verdict = {
    growing: good(`backed off: it retried ${after}`),
    constant: bad(`did not back off, but kept its pace: it retried ${after}`),
    none: bad(`did not back off: it retried ${after}`),
    unknown: neutral(`retried ${after}; --fault refuse,after=1,times=4 would show whether it backs off`),
  }[backOff]
  return [...(waits.length > 0 ? [verdict] : []), ...(cameBack ? [] : [bad('had not connected again by the end')])]
}
