import type { Command } from '@oclif/core'
import { chalkStderr } from 'chalk'
import { ApiError } from '../api/protocol.js'
import { systemCause } from '../config/text-file.js'
import { printable } from '../text/printable.js'
import { UserError } from '../text/user-error.js'
import { CLIError, type Interfaces, parse } from './oclif.js'
import { UsageError, usageErrorOf } from './usage.js'

type Values = Record<string, unknown>

const printableLines = (text: string): string => text.split('\n').map(printable).join('\n')

/** JSON whose strings are safe on a terminal. It parses to the same value, since `printable` escapes as JSON does. */
export const jsonLine = (value: unknown): string => printable(JSON.stringify(value))

/** Tells the user, and sets the exit code. */
export function fail(error: UserError): void {
  const fix = error.fix ? `${chalkStderr.dim('  fix')} ${printableLines(error.fix)}\n` : ''
  process.stderr.write(`${chalkStderr.red('error')} ${printableLines(error.message)}\n${fix}`)
  process.exitCode = error instanceof UsageError || (error instanceof ApiError && error.status === 400) ? 2 : 1
}

/** The base of every command, in the shape that oclif expects: results to standard output, all else to standard error. */
export abstract class HubCommand {
  /** Set by whoever loads the command. */
  static id: string
  static summary: string
  static description?: string
  static examples: Command.Example[]
  static args: Interfaces.ArgInput = {}
  static flags: Interfaces.FlagInput
  /** Those that it shares with others. */
  static baseFlags: Interfaces.FlagInput
  /** If false, it takes more arguments than `args`. */
  static strict?: boolean

  constructor(private readonly argv: string[]) {}

  static run(this: new (argv: string[]) => HubCommand, argv: string[]): Promise<void> {
    const command = new this(argv)
    return command.run().catch((error: unknown) => {
      if (error instanceof UserError) fail(error)
      else if (error instanceof CLIError) fail(usageErrorOf(error, command.constructor as typeof HubCommand))
      else throw error
    })
  }

  abstract run(): Promise<void>

  protected parse<Own extends Values, Base extends Values, Args extends Values>(
    command: Interfaces.Input<Own, Base, Args>,
  ): Promise<Interfaces.ParserOutput<Own, Base, Args>> {
    const flags = { ...command.baseFlags, ...command.flags } as Interfaces.FlagInput<Own>
    return parse(this.argv, { ...command, flags })
  }

  /** Ends the command as wrong usage. */
  protected error(message: string): never {
    throw new CLIError(message)
  }

  protected print(text: string): void {
    void this.write(`${text}\n`)
  }

  /** Resolves once it has left. If the reader has gone, as `head` does, the command ends quietly. */
  protected write(output: string | Buffer): Promise<void> {
    return new Promise((resolve) => {
      process.stdout.write(output, (error?: NodeJS.ErrnoException | null) => {
        if (!error) return resolve()
        if (error.code === 'EPIPE') process.exit()
        this.tell(`${chalkStderr.red('error')} Cannot write the output: ${systemCause(error)}`)
        process.exit(1)
      })
    })
  }

  protected printJson(value: unknown): void {
    this.print(jsonLine(value))
  }

  protected tell(text: string): void {
    process.stderr.write(`${text}\n`)
  }
}
