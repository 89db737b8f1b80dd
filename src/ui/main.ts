import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { Config, Errors, handle, run, settings } from '@oclif/core'
import { editDistance } from '../config/schema/suggest.js'
import { fail } from './command/command.js'
import { UsageError } from './command/usage.js'

/** The exit code of oclif's not-found plugin. */
const NOT_FOUND = 127
const HELP_FLAGS = ['--help', '-h']

/** Runs a command line. `root` is the package's folder. */
export async function main(root: URL, argv: string[]): Promise<void> {
  const read = (file: string) => JSON.parse(readFileSync(new URL(file, root), 'utf8'))
  const pjson = read('package.json')
  const commands = Object.keys(read('oclif.manifest.json').commands).map((id) => id.split(':'))
  const words = commands.find((each) => each.every((word, index) => word === argv[index]))
  const wantsHelp = argv.slice(0, argv.includes('--') ? argv.indexOf('--') : undefined).some(isHelpFlag)
  const incomplete = words || wantsHelp ? undefined : incompleteCommand(argv, commands)
  if (incomplete) return fail(incomplete)
  // The help, autocomplete and not-found plugins are slow to load, and our own commands do not need them.
  if (words) pjson.oclif.plugins = []
  settings.enableAutoTranspile = false
  try {
    const config = await Config.load({ root: fileURLToPath(root), pjson })
    // `run` would take a stray argument for a part of the command's name.
    if (words && !wantsHelp) await config.runCommand(words.join(':'), argv.slice(words.length))
    else await run(words ? [...words, '--help'] : argv, config)
  } catch (error) {
    const unknown = error instanceof Errors.CLIError && error.oclif.exit === NOT_FOUND
    await handle(unknown ? unknownCommand(error, argv, commands) : (error as Error))
  }
}

const isHelpFlag = (word: string): boolean => HELP_FLAGS.includes(word)

/** Detects a flag in the place of the command or of its second word. */
function incompleteCommand([first, second, ...rest]: string[], commands: string[][]): UsageError | undefined {
  const actions = commands.filter(([topic]) => topic === first).map(([, action]) => action)
  if (actions.length > 0 && second?.startsWith('-')) {
    return new UsageError(`hubctl ${first} needs a second word`, `Put one of these next: ${actions.join(', ')}.`)
  }
  const named = [second, ...rest].find((word) => commands.some(([name]) => name === word))
  if (named === undefined || !first.startsWith('-')) return undefined
  return new UsageError('Flags go after the command', `Start with hubctl ${named}.`)
}

/** Adds a suggestion, because the not-found plugin offers one only on a terminal. */
function unknownCommand({ message }: Error, argv: string[], commands: string[][]): Error {
  const distanceTo = (id: string): number =>
    editDistance(argv.slice(0, id.split(' ').length).join(' ').slice(0, 80).toLowerCase(), id)
  const topics = commands.map(([topic]) => topic).filter((topic) => argv.length === 1 && topic !== argv[0])
  const [nearest] = [...commands.map((words) => words.join(' ')), ...topics]
    .filter((id) => distanceTo(id) <= Math.ceil(id.length / 3))
    .sort((a, b) => distanceTo(a) - distanceTo(b))
  const suggestion = nearest === undefined || process.stdin.isTTY ? '' : `Did you mean hubctl ${nearest}? `
  return new Errors.CLIError(suggestion + message, { exit: 2 })
}
