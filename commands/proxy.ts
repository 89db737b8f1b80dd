import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { resolve } from 'node:path'
import { Flags } from '@oclif/core'
import { RECORDER_DEFAULTS } from '../src/config/config.js'
import { defaultDataFolder } from '../src/config/data-folder.js'
import { parseSize } from '../src/config/formats/units.js'
import { parseListener, parseOrigin } from '../src/config/formats/urls.js'
import { LONGEST_TIMER_MS } from '../src/pacing/within.js'
import { parseFault } from '../src/proxy/faults/rules.js'
import type { ProxyOptions } from '../src/proxy/options.js'
import { checkOptions, defaultName } from '../src/proxy/options.js'
import { HubCommand } from '../src/ui/command/command.js'
import { durationFlag } from '../src/ui/command/duration-flag.js'
import { targetAt, tlsFlags } from '../src/ui/command/login-flags.js'
import { checkUsage } from '../src/ui/command/usage.js'
import { startProxy } from '../src/ui/tasks/run-proxy.js'
import { renderCoping, renderProxyBanner } from '../src/ui/views/proxy.js'

const DEFAULT_LISTEN = 'tcp://127.0.0.1:1884'

export default class ProxyCommand extends HubCommand {
  static override summary = 'Stand in front of any broker, to trace and diagnose its clients'
  static override description =
    'It passes every byte on unchanged, over one connection to the broker for each client. trace, top, doctor and the other readers find it as they find a broker. With --fault it breaks the link on purpose, and reports at the end how each client coped.'
  static override examples = [
    '<%= config.bin %> proxy --to mqtt://127.0.0.1:1883',
    '<%= config.bin %> proxy --to mqtts://broker.example.org --listen tcp://0.0.0.0:1883',
    '<%= config.bin %> proxy --to mqtt://127.0.0.1 --fault cut:puback,times=1 --fault refuse,after=1,times=4',
  ]
  static override flags = {
    to: Flags.string({
      helpGroup: 'BROKER',
      helpValue: 'URL',
      required: true,
      summary: 'The broker: mqtt://, mqtts://, ws:// or wss://',
    }),
    ...tlsFlags,
    'proxy-header': Flags.boolean({
      helpGroup: 'BROKER',
      summary: "Tell the broker each client's address, in a PROXY header of version 1",
    }),
    listen: Flags.string({ multiple: true, helpValue: 'URL', summary: `Listen here (default: ${DEFAULT_LISTEN})` }),
    'listen-cert': Flags.string({
      helpValue: 'FILE',
      summary: 'The certificate for an ssl:// or wss:// listener',
      dependsOn: ['listen-key'],
    }),
    'listen-key': Flags.string({ helpValue: 'FILE', summary: 'Its private key', dependsOn: ['listen-cert'] }),
    origin: Flags.string({
      multiple: true,
      helpValue: 'URL',
      summary: 'A web page that may connect over WebSocket, besides local ones',
    }),
    name: Flags.string({
      helpValue: 'NAME',
      summary: "What other commands call it, as with --node (default: from the broker's address)",
    }),
    data: Flags.string({
      helpValue: 'DIR',
      summary: "Where it records (default: hubctl/NAME in the user's data folder)",
    }),
    record: Flags.string({
      helpValue: 'SIZE',
      default: '256MiB',
      summary: 'The disk space for the recording. With 0 it keeps only the latest events, in memory',
    }),
    'no-payloads': Flags.boolean({ summary: 'Keep payloads out of the recording on disk' }),
    fault: Flags.string({
      multiple: true,
      helpValue: 'RULE',
      summary:
        'ACTION[:PACKET][,OPTION=VALUE]...: drop, delay, cut, truncate, stall or refuse, with client, from, chance, after, times and for',
    }),
    seed: Flags.integer({ helpValue: 'N', summary: 'Repeat the faults of an earlier run (default: random)' }),
    timeout: durationFlag({ summary: 'Stop after this long' }),
    json: Flags.boolean({ summary: 'Print the report on the faults as JSON' }),
  }

  async run(): Promise<void> {
    const stopped = new AbortController()
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.once(signal, () => stopped.abort())
    const { flags } = await this.parse(ProxyCommand)
    const to = targetAt(flags.to, flags)
    const { name = defaultName(to), listen = [DEFAULT_LISTEN], fault = [], seed = randomInt(1e6), timeout } = flags
    const options: ProxyOptions = {
      name,
      to,
      listen: listen.map((url) => checkUsage(() => parseListener(url), '--listen')),
      certificate: { cert: flags['listen-cert'], key: flags['listen-key'] },
      origins: flags.origin?.map((text) => (text === '*' ? text : checkUsage(() => parseOrigin(text), '--origin'))),
      proxyHeader: flags['proxy-header'],
      faults: fault.map((text) => checkUsage(() => parseFault(text), '--fault')),
      seed,
    }
    checkUsage(() => checkOptions(options))
    const max = checkUsage(() => parseSize(flags.record), '--record')
    if (max > 0 && max < 2 ** 20) this.error('--record takes 0, or at least 1MiB')
    const settings = { ...RECORDER_DEFAULTS, max, payloads: !flags['no-payloads'] }
    const recordTo = max === 0 ? undefined : { dir: resolve(flags.data ?? defaultDataFolder(name)), name, settings }
    const { proxy, urls, stop } = await startProxy(options, recordTo, (text) => this.printStatus(text))
    this.printStatus(renderProxyBanner(options, urls, recordTo?.dir))
    if (timeout !== undefined) setTimeout(() => stopped.abort(), Math.min(timeout, LONGEST_TIMER_MS)).unref()
    if (!stopped.signal.aborted) await once(stopped.signal, 'abort')
    const reports = proxy.coping.report()
    await stop()
    if (proxy.coping.leftOut > 0)
      this.printStatus(`The report leaves out ${proxy.coping.leftOut} connections of further clients.`)
    if (flags.json) this.printJson(reports)
    else if (fault.length > 0) this.print(renderCoping(reports))
  }
}
