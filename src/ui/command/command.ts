import { Command, Errors } from '@oclif/core'
import { chalkStderr } from 'chalk'
import { ApiError } from '../../api/protocol.js'
import { systemCause } from '../../config/formats/text-file.js'
import { printable } from '../../text/printable.js'
import { UserError } from '../../text/user-error.js'
import { UsageError, usageErrorOf } from './usage.js'

export const printableLines = (text: string): string => text.split('\n').map(printable).join('\n')

/** JSON whose strings are safe on a terminal. It parses to the same value, since `printable` escapes as JSON does. */
export const jsonLine = (value: unknown): string => printable(JSON.stringify(value))

/** Prints the error and its fix, and sets the exit code. */
export function fail(error: UserError): void {
  const fix = error.fix ? `${chalkStderr.dim('  fix')} ${printableLines(error.fix)}\n` : ''
  process.stderr.write(`${chalkStderr.red('error')} ${printableLines(error.message)}\n${fix}`)
  process.exitCode = error instanceof UsageError || (error instanceof ApiError && error.status === 400) ? 2 : 1
}

/** The base of every command. Results go to standard output, and everything else to standard error. */
export abstract class HubCommand extends Command {
  protected print(text: string): void {
    void this.write(`${text}\n`)
  }

  /**
   * Resolves once the output is written. If the reader has closed the pipe, as `head` does, the command exits quietly.
   */
  protected write(output: string | Buffer): Promise<void> {
    return new Promise((resolve) => {
      process.stdout.write(output, (error?: NodeJS.ErrnoException | null) => {
        if (!error) return resolve()
        if (error.code === 'EPIPE') process.exit()
        this.printStatus(`${chalkStderr.red('error')} Cannot write the output: ${systemCause(error)}`)
        process.exit(1)
      })
    })
  }

  protected printJson(value: unknown): void {
    this.print(jsonLine(value))
  }

  protected printStatus(text: string): void {
    process.stderr.write(`${text}\n`)
  }

  protected override async catch(error: Error): Promise<unknown> {
    if (error instanceof UserError) return fail(error)
    if (!(error instanceof Errors.CLIError)) return super.catch(error)
    // With NODE_ENV=development, oclif would warn that the command never parsed its flags.
    this.parsed = true
    return fail(usageErrorOf(error, this.ctor))
  }
}
