import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { jsonLine } from '../../src/ui/command/command.js'
import { plural } from '../../src/ui/layout/format.js'
import { otherRecipients } from '../../src/ui/tasks/dead-letter-recipients.js'
import { clientFlag, exportedLetter } from '../../src/ui/views/dead-letters.js'

export default class DeadLettersExport extends BrokerCommand {
  static override summary = 'Print dead letters as JSON lines, which replay reads'
  static override description =
    'Payloads are kept byte for byte. A message for several clients has a line for each. Nothing is deleted.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> > letters.jsonl',
    '<%= config.bin %> <%= command.id %> --client gateway-7 | <%= config.bin %> replay -',
  ]
  static override flags = { client: clientFlag }

  async run(): Promise<void> {
    const { flags } = await this.parse(DeadLettersExport)
    const api = await this.connect(flags)
    let count = 0
    for await (const rows of api.batches('dead-letters.list', { client: flags.client, whole: true })) {
      await this.write(rows.map((row) => `${jsonLine(exportedLetter(row))}\n`).join(''))
      count += rows.length
    }
    this.printStatus(`Exported ${plural(count, 'dead letter')}`)
    const others = await otherRecipients(api, flags.client)
    if (others) this.printStatus(others)
  }
}
