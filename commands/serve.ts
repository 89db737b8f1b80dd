import { Flags } from '@oclif/core'
import { parseListenUrl } from '../src/config/formats/urls.js'
import { findConfigFile, loadConfig } from '../src/config/load.js'
import { Hub } from '../src/hub.js'
import { Signals } from '../src/signals.js'
import { HubCommand } from '../src/ui/command/command.js'
import { checkUsage } from '../src/ui/command/usage.js'
import { startServeUi } from '../src/ui/top/serve-ui.js'
import { hasTerminal } from '../src/ui/top/top.js'
import { renderBanner } from '../src/ui/views/banner.js'
import { renderDiagnostics } from '../src/ui/views/diagnostics.js'

export default class Serve extends HubCommand {
  static override summary = 'Run the broker'
  static override description =
    'With no config file it listens on tcp://127.0.0.1:1883. SIGHUP reloads the config; SIGINT and SIGTERM stop it.'
  static override examples = [
    '<%= config.bin %> serve',
    '<%= config.bin %> serve --config hubctl.yml',
    '<%= config.bin %> serve --ui',
    '<%= config.bin %> serve --listen tcp://127.0.0.1:1884 --listen ws://127.0.0.1:8083',
  ]
  static override flags = {
    config: Flags.string({
      char: 'c',
      helpValue: 'FILE',
      summary: 'The config file (default: ./hubctl.yml, if there)',
    }),
    listen: Flags.string({ multiple: true, helpValue: 'URL', summary: "Listen here, in place of the file's list" }),
    ui: Flags.boolean({ summary: 'Show `top` in place of the console log; quitting it stops the broker' }),
  }

  async run(): Promise<void> {
    const signals = new Signals()
    const { flags } = await this.parse(Serve)
    if (flags.ui && !hasTerminal()) this.error('--ui needs a terminal', { exit: 2 })
    for (const url of flags.listen ?? []) checkUsage(() => parseListenUrl(url), '--listen')
    const overrides = { listen: flags.listen }
    const { config, diagnostics } = loadConfig(findConfigFile(flags.config), overrides)
    if (diagnostics.length > 0) this.printStatus(renderDiagnostics(diagnostics))
    const hub = await Hub.start(config, { overrides }).catch((error: unknown) => {
      // A plugin's leftover timer or socket must not keep a process that failed to start.
      setTimeout(() => process.exit(), 500).unref()
      throw error
    })
    const stopped = signals.run(hub, flags.ui ? startServeUi(hub) : undefined)
    const urls = hub.listeners.list().map(({ url }) => url)
    this.printStatus(renderBanner(config, hub.access, urls, this.config.version))
    await stopped
  }
}
