import { Args, Flags } from '@oclif/core'
import { readTextFile } from '../../src/config/formats/text-file.js'
import { printable } from '../../src/text/printable.js'
import { UserError } from '../../src/text/user-error.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { csvRow } from '../../src/ui/layout/csv.js'
import { formatCount, plural } from '../../src/ui/layout/format.js'
import { hashPasswords, makePasswords, sendUsers } from '../../src/ui/users/import-users.js'
import { readUserFile } from '../../src/ui/users/user-file.js'
import { unansweredNote } from '../../src/ui/views/access.js'

export default class UsersImport extends BrokerCommand {
  static override summary = 'Add the users of a CSV file or a Mosquitto password file'
  static override description =
    'CSV has a header, with the column username and perhaps password, hash and role. The whole file is checked first. ' +
    'Users without a password get one, and those are printed as CSV on standard output.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> meters.csv --role device > passwords.csv',
    '<%= config.bin %> <%= command.id %> /etc/mosquitto/passwd --role device --dry-run',
  ]
  static override args = {
    file: Args.string({ description: 'The file, or - for standard input', required: true, ignoreStdin: true }),
  }
  static override flags = {
    role: Flags.string({ helpValue: 'ROLE', summary: 'The role of those for whom the file names none' }),
    replace: Flags.boolean({ summary: 'Replace the users that exist, and their passwords', default: false }),
    'fast-hash': Flags.boolean({
      summary: 'Take every password for a random one, which needs no slow hash',
      default: false,
    }),
    'dry-run': Flags.boolean({ summary: 'Only check the file', default: false }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(UsersImport)
    const { replace, 'dry-run': dryRun } = flags
    const api = await this.connect(flags)
    const { users, notes } = readUserFile(readTextFile(args.file === '-' ? 0 : args.file))
    if (users.length === 0) throw new UserError('The file holds no users')
    for (const note of notes) this.printStatus(printable(note))
    for (const user of users) user.role ??= flags.role
    let totals = await sendUsers(api, users, { replace, dryRun: true })
    const passwords = dryRun ? [] : makePasswords(users)
    if (!dryRun) {
      await hashPasswords(users, flags['fast-hash'], (text) => this.printStatus(text))
      // Written first, so that no user is left with a password that nobody has.
      if (passwords.length > 0 && !flags.json)
        await this.write(
          [['username', 'password'], ...passwords.map(Object.values)].map((row) => `${csvRow(row)}\n`).join(''),
        )
      totals = await sendUsers(api, users, { replace, dryRun })
    }
    const { added, replaced, unchanged, unanswered } = totals
    const others = Object.entries({ replaced, unchanged }).flatMap(([what, count]) =>
      count > 0 ? [`, ${formatCount(count)} ${what}`] : [],
    )
    if (flags.json) this.printJson({ ...totals, imported: added + replaced, dryRun, passwords })
    else
      this.printStatus(
        `${dryRun ? 'Would import' : 'Imported'} ${plural(users.length, 'user')}: ${formatCount(added)} new${others.join('')}`,
      )
    const roleless = replace ? 0 : users.filter(({ role }) => role === undefined).length
    if (roleless > 0)
      this.printStatus(
        `${plural(roleless, 'user')} got no role. If the config has any permits, such users may use no topic.`,
      )
    if (unanswered) this.printStatus(unansweredNote(unanswered))
  }
}
