import { Errors, Flags } from '@oclif/core'
import { parseDuration } from '../../config/formats/units.js'
import { UserError } from '../../text/user-error.js'

/** Makes a flag's `parse` from a function that throws a UserError. */
export const flagParser =
  <Value>(read: (text: string) => Value) =>
  async (text: string): Promise<Value> => {
    try {
      return read(text)
    } catch (error) {
      throw error instanceof UserError ? new Errors.CLIError(`${error.message}. ${error.fix}`) : error
    }
  }

/** A flag such as `--timeout 10s`, in ms. */
export const durationFlag = Flags.custom<number>({ helpValue: 'DURATION', parse: flagParser(parseDuration) })
