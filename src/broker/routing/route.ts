import type { RouteConfig } from '../../config/config.js'
import { CAPTURE, wildcardLevels } from '../../config/route-target.js'
import { copyBytes, viewOf } from '../../mqtt/bytes.js'
import { MAX_TOPIC_BYTES, type Topic } from '../../topics/topic.js'
import type { Arena } from '../runtime/arena.js'

const SLASH = 0x2f
/** A target that does not fit is truncated to this length, which is still too long to be valid. */
const MAX_TARGET_BYTES = MAX_TOPIC_BYTES + 4

/** One piece of a target: literal text, or what a wildcard of the source matched. */
interface Part {
  /** Whether it begins a level, and whether it is all of that level. */
  first: boolean
  alone: boolean
  /** The level of the source topic to copy; -1 for text. */
  level: number
  /** A `#`, which takes every level from there on. */
  rest: boolean
  text: Buffer
  view: DataView
}

/** A route from the config, compiled to build the topics of its copies. */
export class Route {
  private readonly parts: Part[]
  private readonly captures: boolean

  constructor(readonly config: RouteConfig) {
    this.captures = config.target.search(CAPTURE) >= 0
    this.parts = (this.captures ? config.target.split('/') : [config.target]).flatMap((level) => partsOf(level, config))
  }

  /** Makes `target` the topic of the source's copy, in the arena. Captures can make it invalid: see `fault`. */
  name(source: Topic, target: Topic, arena: Arena): Topic {
    const { parts } = this
    const start = arena.reserve(MAX_TARGET_BYTES)
    const { bytes } = arena
    const limit = start + MAX_TARGET_BYTES
    let at = start
    let begun = false
    for (let index = 0; index < parts.length && at < limit; index++) {
      const { first, alone, level, rest, text, view } = parts[index]
      // A `#` that matched nothing also removes its level from the target.
      const unmatched = level >= 0 && level >= source.levels
      if (first && begun && !(alone && unmatched)) bytes[at++] = SLASH
      begun ||= !(alone && unmatched)
      if (level < 0) at = copyBytes(text, 0, Math.min(text.length, limit - at), bytes, at, view)
      else if (!unmatched) {
        const from = source.levelStart(level)
        const to = Math.min(rest ? source.end : source.levelEnd(level), from + limit - at)
        at = copyBytes(source.bytes, from, to, bytes, at, source.view)
      }
    }
    arena.used = at
    return target.point(bytes, start, at)
  }

  /** What is wrong with a target that `name` made. */
  fault(target: Topic): string | undefined {
    if (!this.captures) return undefined
    const fault = target.check()
    if (fault !== undefined) return `its topic ${fault}`
    return target.reserved && !this.config.target.startsWith('$') ? `its topic ${target} begins with $` : undefined
  }
}

function partsOf(level: string, { source }: RouteConfig): Part[] {
  const wildcards = wildcardLevels(source)
  // Splitting at a pattern with a group puts what the group matched at the odd indexes.
  const pieces = level
    .split(CAPTURE)
    .map((piece, index) => (index % 2 ? Number(piece) : piece))
    .filter((piece) => piece !== '' || level === '')
  return pieces.map((piece, index) => {
    const text = Buffer.from(typeof piece === 'string' ? piece : '')
    return {
      first: index === 0,
      alone: pieces.length === 1,
      level: typeof piece === 'string' ? -1 : wildcards[piece - 1],
      rest: piece === wildcards.length && source.endsWith('#'),
      text,
      view: viewOf(text),
    }
  })
}
