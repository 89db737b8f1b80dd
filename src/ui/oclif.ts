// The parts of oclif that running a command needs. Its main entry adds the plugin system, which takes 25 ms to load.
export * as Args from '@oclif/core/args'
export { CLIError, handle } from '@oclif/core/errors'
export * as Flags from '@oclif/core/flags'
export type * as Interfaces from '@oclif/core/interfaces'
export { parse } from '@oclif/core/parser'
