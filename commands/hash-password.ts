import { Args, Flags } from '@oclif/core'
import { ALGORITHMS, hashPassword, matches, parseHash } from '../src/auth/password.js'
import { obtainPassword } from '../src/auth/password-input.js'
import { HubCommand } from '../src/ui/command/command.js'

export default class HashPassword extends HubCommand {
  static override summary = 'Print the hash of a password or an API token, for the config'
  static override description =
    'With no PASSWORD it asks for one, or reads a line of standard input. Both keep it out of the shell history.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --algorithm sha256 test',
    "<%= config.bin %> <%= command.id %> --verify '$scrypt$ln=15,...'",
  ]
  // Otherwise oclif would repeat the second half of an unquoted password in its error.
  static override strict = false
  static override args = { password: Args.string({ description: 'The password', ignoreStdin: true }) }
  static override flags = {
    algorithm: Flags.option({ options: ALGORITHMS })({
      summary: 'Salted scrypt (the default), or the unsalted SHA-256 of OpenEdge',
      exclusive: ['verify'],
    }),
    verify: Flags.string({ summary: 'Check the password against this hash, and exit 1 if wrong', helpValue: 'HASH' }),
    json: Flags.boolean({ summary: 'Print the result as JSON' }),
  }

  async run(): Promise<void> {
    const { args, argv, flags } = await this.parse(HashPassword).catch((error: Error) => {
      if (!error.message.startsWith('Nonexistent flag')) throw error
      this.error('Unknown flag. Put -- before a password that starts with a dash.')
    })
    if (argv.length > 1) this.error('Give one password. Put it in quotes if it holds a space.')
    const stored = flags.verify === undefined ? undefined : parseHash(flags.verify)
    const password = await obtainPassword(args.password, !stored)
    if (!stored) {
      const hash = await hashPassword(password, flags.algorithm)
      return flags.json ? this.printJson({ hash }) : this.print(hash)
    }
    const match = await matches(stored, password)
    if (flags.json) this.printJson({ match })
    else this.print(match ? 'The password matches.' : 'The password does not match.')
    if (!match) process.exitCode = 1
  }
}
