import { Args, Flags } from '@oclif/core'
import { DEFAULT_CONFIG_FILE, diagnoseConfig, findConfigFile } from '../src/config/load.js'
import { importMosquitto } from '../src/config/mosquitto/import.js'
import { STARTER_CONFIG, writeNewConfig } from '../src/config/starter.js'
import { printable } from '../src/text/printable.js'
import { HubCommand } from '../src/ui/command/command.js'
import { renderDiagnostics } from '../src/ui/views/diagnostics.js'

export default class Init extends HubCommand {
  static override summary = "Write a first config, or make one from Mosquitto's"
  static override description =
    'It never overwrites a file. From Mosquitto it takes the listeners, the password file and the ACL file, grants no more than they did, and lists what it could not import.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --from-mosquitto /etc/mosquitto/mosquitto.conf',
  ]
  static override args = {
    file: Args.string({ description: 'The config to write (default: ./hubctl.yml)', ignoreStdin: true }),
  }
  static override flags = {
    'from-mosquitto': Flags.string({ summary: 'The mosquitto.conf to carry over', helpValue: 'FILE' }),
    json: Flags.boolean({ summary: 'Print the result as JSON' }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Init)
    const file = findConfigFile(args.file) ?? DEFAULT_CONFIG_FILE
    const source = flags['from-mosquitto']
    const { text, findings } = source === undefined ? { text: STARTER_CONFIG, findings: [] } : importMosquitto(source)
    writeNewConfig(file, text)
    const result = diagnoseConfig(file)
    if (flags.json) return this.printJson({ ...result, notCarried: findings })
    const diagnostics = [...findings, ...result.diagnostics]
    if (diagnostics.length > 0) this.printStatus(`${renderDiagnostics(diagnostics)}\n`)
    this.print(`Wrote ${printable(file)}`)
    this.printStatus(
      `${result.valid ? 'Next' : 'Fix the errors above, then'}: hubctl serve --config ${printable(file)}`,
    )
  }
}
