// Writes docs/commands.md from the oclif manifest. Run it after `npm run build`.
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

const root = join(import.meta.dirname, '..')

const INTRODUCTION = `# Commands

<!-- Written by bin/write-command-reference.js from the commands' own help. -->

Results go to standard output, and all else to standard error. Colour follows the terminal and \`NO_COLOR\`.
With \`--json\` a list is one whole array, and a stream is one object a line. \`hubctl autocomplete\` sets up completion.

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | The answer is no, or the work failed |
| 2 | Wrong usage |

A command that asks a broker finds the one that this user runs, from any folder. It also takes these flags
([more on finding the broker](api.md#finding-the-broker)):
`

const cell = (text) => text.replaceAll('|', '\\|').replaceAll('\n', ' ')
const table = (titles, rows) =>
  [titles, titles.map(() => '---'), ...rows].map((row) => `| ${row.map(cell).join(' | ')} |`).join('\n')
const nameOf = ({ id }) => id.replaceAll(':', ' ')
const isShared = (flag) => flag.helpGroup === 'BROKER'

function flagRow({ name, char, type, helpValue, options, multiple, summary, description, default: initial }) {
  const value = type === 'option' ? ` ${helpValue ?? options?.join('|') ?? 'VALUE'}` : ''
  const notes = [
    helpValue && options && `One of ${options.map((option) => `\`${option}\``).join(', ')}`,
    initial !== undefined && initial !== false && `Default: \`${initial}\``,
    multiple && 'May be repeated',
  ]
  return [
    `\`${char ? `-${char}, ` : ''}--${name}${value}\``,
    [summary ?? description, ...notes].filter(Boolean).join('. '),
  ]
}

function section(command) {
  const name = nameOf(command)
  const args = Object.values(command.args)
  const usage = args.map((arg) => (arg.required ? arg.name : `[${arg.name}]`).toUpperCase()).join(' ')
  const flags = Object.values(command.flags).filter((flag) => !flag.hidden && !isShared(flag))
  const rows = [...args.map((arg) => [`\`${arg.name.toUpperCase()}\``, arg.description ?? '']), ...flags.map(flagRow)]
  const examples = (command.examples ?? []).map((each) =>
    each.command ? `# ${each.description}\n${each.command}` : each,
  )
  const parts = [
    `## ${name}`,
    `\`${`hubctl ${name} ${usage}`.trim()}${command.strict === false ? '...' : ''}\``,
    `${command.summary}. ${command.description ?? ''}`.trim(),
    rows.length > 0 && table(['Argument or flag', 'Meaning'], rows),
    examples.length > 0 && `\`\`\`sh\n${examples.join('\n')}\n\`\`\``,
  ]
  return parts
    .filter(Boolean)
    .join('\n\n')
    .replaceAll('<%= config.bin %>', 'hubctl')
    .replaceAll('<%= command.id %>', name)
}

export function commandReference() {
  const manifest = JSON.parse(readFileSync(join(root, 'oclif.manifest.json'), 'utf8'))
  const commands = Object.values(manifest.commands).sort((a, b) => (a.id < b.id ? -1 : 1))
  const shared = Object.values(manifest.commands.status.flags).filter(isShared)
  const index = commands.map((command) => [
    `[${nameOf(command)}](#${command.id.replaceAll(':', '-')})`,
    command.summary,
  ])
  const parts = [
    table(['Flag', 'Meaning'], shared.map(flagRow)),
    table(['Command', 'Does'], index),
    ...commands.map(section),
  ]
  return `${INTRODUCTION}\n${parts.join('\n\n')}\n`
}

if (process.argv[1] === import.meta.filename) writeFileSync(join(root, 'docs/commands.md'), commandReference())
