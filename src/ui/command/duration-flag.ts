import { Errors, Flags } from '@oclif/core'
import { parseDuration } from '../../config/formats/units.js'
import { UserError } from '../../text/user-error.js'

/** A flag such as `--timeout 10s`, in ms. */
export const durationFlag = Flags.custom<number>({
  helpValue: 'DURATION',
  async parse(text) {
    try {
      return parseDuration(text)
    } catch (error) {
      throw error instanceof UserError ? new Errors.CLIError(`${error.message}. ${error.fix}`) : error
    }
  },
})
