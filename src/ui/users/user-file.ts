import { parseHash, parsePassword } from '../../auth/password.js'
import { userNameFault } from '../../registry/imported-users.js'
import { UserError } from '../../text/user-error.js'
import { plural } from '../layout/format.js'
import { type CsvRow, csvRows } from './csv-rows.js'

/** A spreadsheet may have a title and notes above its header. */
const MAX_HEADER_LINE = 20
const DELIMITERS = [',', ';', '\t', '|']
/** How a spreadsheet saves a long number, having lost its last digits. */
const ROUNDED_NUMBER = /^\d([.,]\d+)?E\+\d+$/i
const HEADER_FIX =
  'Begin a CSV file with a row such as username,password,role. A Mosquitto file has lines of USER:HASH.'

/** Each column's titles, in lower case and with only their letters. The first one that a file has is used. */
const COLUMNS = {
  username: ['username', 'user', 'login', 'name'],
  password: ['password', 'passwd', 'pass', 'pwd'],
  plain: ['plain', 'plainpassword'],
  hash: ['hash', 'passwordhash'],
  role: ['role'],
}
type Cells = Partial<Record<keyof typeof COLUMNS, string>> & { line: number }

export interface FileUser {
  username: string
  role?: string
  /** At most one of the two is set. */
  password?: string
  hash?: string
}

export interface UserFile {
  users: FileUser[]
  /** What the operator should know of how the file was read. */
  notes: string[]
}

const titleOf = (cell: string): string => cell.toLowerCase().replace(/[^a-z]/g, '')

/** Reads CSV with a header, or a Mosquitto password file. Throws at the first bad line, and never quotes a password. */
export function readUserFile(text: string): UserFile {
  const notes: string[] = []
  const lines = new Map<string, number>()
  const users: FileUser[] = []
  let bareHashes = 0
  for (const cells of csvCells(text, notes) ?? mosquittoCells(text)) {
    const user = userOf(cells)
    const earlier = lines.get(user.username)
    if (earlier)
      throw new UserError(`line ${cells.line} has ${user.username} again, after line ${earlier}`, 'Keep one.')
    lines.set(user.username, cells.line)
    if (cells.password && user.hash && !user.hash.includes('$')) bareHashes++
    users.push(user)
  }
  if (bareHashes > 0)
    notes.push(
      `Took ${plural(bareHashes, 'password')} of 64 hex digits for SHA-256 hashes. If they are not, title the column "plain".`,
    )
  return { users, notes }
}

function userOf({ line, username = '', password, plain, hash, role }: Cells): FileUser {
  const fail = (what: string, fix?: string): never => {
    throw new UserError(`line ${line}: ${what}`, fix)
  }
  const fault = userNameFault(username)
  if (fault) fail(`the user name ${fault}`)
  if ([username, password, plain].some((cell) => ROUNDED_NUMBER.test(cell ?? '')))
    fail('a spreadsheet has rounded a long number', 'Format the column as text, and fill it in again.')
  if ([password, plain, hash].filter(Boolean).length > 1) fail(`${username} has more than one password or hash`)
  const user: FileUser = { username, role: role || undefined }
  try {
    const stored = hash ? parseHash(hash) : password ? parsePassword(password) : undefined
    if (stored && stored.kind !== 'plain') user.hash = stored.text
    else user.password = password || plain || undefined
  } catch {
    fail(
      `the password of ${username} looks like a hash, but is damaged or of a kind that hubctl cannot check`,
      'If it is no hash, put it in a column with the title "plain".',
    )
  }
  return user
}

/** Undefined if the text has no header. */
function csvCells(text: string, notes: string[]): Iterable<Cells> | undefined {
  const lines = text.split(/\r\n?|\n/, MAX_HEADER_LINE)
  const candidates = lines.flatMap((line, index) =>
    DELIMITERS.map((delimiter) => ({
      index,
      delimiter,
      titles: line.split(delimiter).map(titleOf),
      cells: line.split(delimiter),
    })),
  )
  const known = ({ titles }: { titles: string[] }): number =>
    Object.values(COLUMNS).filter((names) => names.some((name) => titles.includes(name))).length
  // Without this test of the cell as it is written, a user such as user1 would pass for a title.
  const namesUsers = (cell: string): boolean => COLUMNS.username.includes(titleOf(cell)) && !/[\d:]/.test(cell)
  const [header] = candidates
    .filter(({ cells }) => cells.some(namesUsers))
    .sort((one, other) => known(other) - known(one) || one.index - other.index || other.cells.length - one.cells.length)
  if (header === undefined) return undefined
  // The lines above the header need not be CSV. They are blanked, so that the others keep their numbers.
  const rows = csvRows(
    text.replace(new RegExp(`^(?:[^\\r\\n]*(?:\\r\\n|\\r(?!\\n)|\\n)){${header.index}}`), '\n'.repeat(header.index)),
    header.delimiter,
  )
  for (let skipped = 0; skipped < header.index; skipped++) rows.next()
  return cellsUnder(rows.next().value as CsvRow, rows, notes)
}

function* cellsUnder(header: CsvRow, rows: Iterable<CsvRow>, notes: string[]): Generator<Cells> {
  const titles = header.cells.map(titleOf)
  const columns = Object.entries(COLUMNS).flatMap(([field, names]) => {
    const title = names.find((name) => titles.includes(name))
    if (title === undefined) return []
    if (titles.indexOf(title) === titles.lastIndexOf(title)) return [{ field, index: titles.indexOf(title) }]
    throw new UserError(`line ${header.line} has two columns with the title ${title}`, 'Remove or rename one.')
  })
  const ignored = header.cells.filter((cell, at) => cell !== '' && !columns.some(({ index }) => index === at))
  if (ignored.length > 0)
    notes.push(`Ignored ${ignored.length > 1 ? 'the columns' : 'the column'} ${ignored.join(', ')}.`)
  for (const { line, cells } of rows) {
    const isHeaderAgain = cells.every((cell, at) => cell === header.cells[at]) && cells.length === titles.length
    if (isHeaderAgain || cells.every((cell) => cell.trim() === '')) continue
    // A lone cell may be a note below the table, and must not become a user.
    if (cells.slice(titles.length).some(Boolean) || (cells.length === 1 && columns.length > 1))
      throw new UserError(
        `line ${line} has ${plural(cells.length, 'cell')}, and the header has ${titles.length}`,
        'Put a cell that holds the separator in quotes, and remove notes.',
      )
    yield { line, ...Object.fromEntries(columns.map(({ field, index }) => [field, cells[index]])) }
  }
}

function* mosquittoCells(text: string): Generator<Cells> {
  for (const [index, written] of text.split(/\r\n?|\n/).entries()) {
    if (/^\s*(#|$)/.test(written)) continue
    const colon = written.indexOf(':')
    const [username, password] = [written.slice(0, colon).trim(), written.slice(colon + 1).trim()]
    // With a separator before the colon, it is more likely CSV that lacks its header.
    if (colon < 0 || password === '' || (/[,;\t]/.test(username) && !password.startsWith('$')))
      throw new UserError(`line ${index + 1} is neither a header with a username column, nor USER:HASH`, HEADER_FIX)
    yield { line: index + 1, username, password }
  }
}
