import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { editDistance } from '../config/suggest.js'
import { fail } from './command.js'
import { CLIError, handle } from './oclif.js'
import { UsageError } from './usage.js'

/** What oclif's did-you-mean exits with. */
const NOT_FOUND = 127
const HELP_FLAGS = ['--help', '-h']

/** Runs a command line. `root` is the package's folder. */
export async function main(root: URL, argv: string[]): Promise<void> {
  // `HubCommand.write` deals with its own failures, and a plugin's output to a closed pipe must not end a broker.
  process.stdout.on('error', () => {})
  const read = (file: string) => JSON.parse(readFileSync(new URL(file, root), 'utf8'))
  const commands = Object.keys(read('oclif.manifest.json').commands).map((id) => id.split(':'))
  const words = commands.find((each) => each.every((word, index) => word === argv[index]))
  const wantsHelp = argv.slice(0, argv.includes('--') ? argv.indexOf('--') : undefined).some(isHelpFlag)
  const incomplete = words || wantsHelp ? undefined : incompleteCommand(argv, commands)
  if (incomplete) return fail(incomplete)
  try {
    if (words && !wantsHelp) return await launch(root, words, argv.slice(words.length))
    const { Config, run, settings } = await import('@oclif/core')
    const pjson = read('package.json')
    // Autocomplete and did-you-mean take time to load, and the help of one of our own commands needs neither.
    if (words) pjson.oclif.plugins = []
    settings.enableAutoTranspile = false
    // `run` would take a stray argument for a part of the command's name.
    await run(words ? [...words, '--help'] : argv, await Config.load({ root: fileURLToPath(root), pjson }))
  } catch (error) {
    const unknown = error instanceof CLIError && error.oclif.exit === NOT_FOUND
    await handle(unknown ? unknownCommand(error, argv, commands) : (error as Error))
  }
}

/** Without oclif's config, which serves only help and plugins. */
async function launch(root: URL, words: string[], argv: string[]): Promise<void> {
  const { default: command } = await import(new URL(`dist/commands/${words.join('/')}.js`, root).href)
  command.id = words.join(':')
  await command.run(argv)
}

const isHelpFlag = (word: string): boolean => HELP_FLAGS.includes(word)

/** A flag where the command, or its second word, belongs. */
function incompleteCommand([first, second, ...rest]: string[], commands: string[][]): UsageError | undefined {
  const actions = commands.filter(([topic]) => topic === first).map(([, action]) => action)
  if (actions.length > 0 && second?.startsWith('-')) {
    return new UsageError(`hubctl ${first} needs a second word`, `Put one of these next: ${actions.join(', ')}.`)
  }
  const named = [second, ...rest].find((word) => commands.some(([name]) => name === word))
  if (named === undefined || !first.startsWith('-')) return undefined
  return new UsageError('Flags go after the command', `Start with hubctl ${named}.`)
}

/** The plugin makes its suggestion only on a terminal, where it asks. */
function unknownCommand({ message }: Error, argv: string[], commands: string[][]): Error {
  const distanceTo = (id: string): number =>
    editDistance(argv.slice(0, id.split(' ').length).join(' ').slice(0, 80).toLowerCase(), id)
  const topics = commands.map(([topic]) => topic).filter((topic) => argv.length === 1 && topic !== argv[0])
  const [nearest] = [...commands.map((words) => words.join(' ')), ...topics]
    .filter((id) => distanceTo(id) <= Math.ceil(id.length / 3))
    .sort((a, b) => distanceTo(a) - distanceTo(b))
  const suggestion = nearest === undefined || process.stdin.isTTY ? '' : `Did you mean hubctl ${nearest}? `
  return new CLIError(suggestion + message, { exit: 2 })
}
