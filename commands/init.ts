import { Args, Flags } from '@oclif/core'
import { gravestFirst } from '../src/config/diagnostic.js'
import { DEFAULT_CONFIG_FILE, diagnoseConfig, findConfigFile } from '../src/config/load.js'
import { type Imported, importMosquitto } from '../src/config/mosquitto/import.js'
import { STARTER_CONFIG, writeNewConfig } from '../src/config/starter.js'
import { printable } from '../src/text/printable.js'
import { HubCommand } from '../src/ui/command/command.js'
import { renderDataImport } from '../src/ui/views/config/data-import.js'
import { renderDiagnostics } from '../src/ui/views/diagnostics.js'

export default class Init extends HubCommand {
  static override summary = "Write a first config, or make one from Mosquitto's"
  static override description =
    'It never overwrites a file. From Mosquitto it takes the listeners, users, rules, bridges, limits and stored data, grants no more than they did, and lists what changes. It exits with 1 if a listener, user, bridge or message is left out.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --from-mosquitto /etc/mosquitto/mosquitto.conf',
  ]
  static override args = {
    file: Args.string({ description: 'The config to write (default: ./hubctl.yml)', ignoreStdin: true }),
  }
  static override flags = {
    'from-mosquitto': Flags.string({ summary: 'The mosquitto.conf to carry over', helpValue: 'FILE' }),
    'mosquitto-version': Flags.string({
      summary: 'The version that ran it, such as 2.0.18. Needed where a rule differs between versions',
      helpValue: 'VERSION',
      dependsOn: ['from-mosquitto'],
    }),
    json: Flags.boolean({ summary: 'Print the result as JSON' }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Init)
    const file = findConfigFile(args.file) ?? DEFAULT_CONFIG_FILE
    const source = flags['from-mosquitto']
    const starter: Imported = { text: STARTER_CONFIG, findings: [], complete: true }
    const imported = source === undefined ? starter : importMosquitto(source, flags['mosquitto-version'])
    writeNewConfig(file, imported.text)
    const result = diagnoseConfig(file)
    const { data, findings: ofData = [] } = imported.database
      ? await (await import('../src/ui/tasks/mosquitto/carry-data.js')).carryData(
          imported.database,
          result,
          imported.localIds,
        )
      : {}
    const findings = [...ofData, ...imported.findings]
    const complete = findings.every(({ severity }) => severity !== 'error')
    const ready = complete && result.valid
    if (!ready) process.exitCode = 1
    if (flags.json) return this.printJson({ ...result, complete, notCarried: findings, data })
    const diagnostics = gravestFirst([...findings, ...result.diagnostics])
    if (diagnostics.length > 0) this.printStatus(`${renderDiagnostics(diagnostics)}\n`)
    this.print(`Wrote ${printable(file)}`)
    if (data) this.print(renderDataImport(data))
    this.printStatus(
      ready
        ? `Next: hubctl serve --config ${printable(file)}`
        : 'It cannot replace Mosquitto yet: see the errors above.',
    )
  }
}
