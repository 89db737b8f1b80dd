import { searchFilters } from '../../topics/filter-search.js'
import { Trie } from '../../topics/trie.js'
import type { Config } from '../config.js'
import type { KeyPath, Report } from '../diagnostic.js'
import { parseListener } from '../formats/urls.js'
import { TargetTopics } from './target-topics.js'

const HERE = ''
const MAX_HOPS_SHOWN = 12

/** One step that copies a message: a route, or a bridge's rule. */
interface CopyStep {
  path: KeyPath
  description: string
  topics: TargetTopics
  /** The broker that the copy arrives at. */
  to: string
  bridge?: string
}

/**
 * The graph has two kinds of vertex, so that many routes into a topic and many out of it make few edges: a source
 * leads by its hops to targets, and a target leads to the sources that it can match.
 */
interface Vertex {
  edges: { to: Vertex; hop?: CopyStep }[]
  /** The vertex's index in the search stack. Unset until it is visited. */
  depth?: number
  done?: boolean
}

interface Source extends Vertex {
  filter: string
  bridge?: string
}

/** Refuses routes and bridges that could copy a message for ever. */
export function checkCycles(config: Config, report: Report): void {
  const graph = new Graph()
  config.routes.forEach((route, index) => {
    const description = `${route.source} → ${route.target}`
    graph.add(HERE, route.source, {
      path: ['subscriptions', index],
      description,
      topics: TargetTopics.ofRoute(route),
      to: HERE,
    })
  })
  config.bridges.forEach(({ name, url, ...rules }, index) => {
    const { host, port } = parseListener(url)
    const there = `${host}:${port}`
    for (const direction of ['out', 'in'] as const) {
      rules[direction].forEach((rule, at) => {
        const [from, to] = direction === 'out' ? [HERE, there] : [there, HERE]
        const description = `${rule.topic} → ${rule.target ?? rule.prefix + rule.topic} ${direction} over ${name}`
        graph.add(from, rule.topic, {
          path: ['bridges', index, direction, at],
          description,
          topics: TargetTopics.ofBridge(rule),
          to,
          bridge: name,
        })
      })
    }
  })
  graph.findCycles((hops, more) => {
    const steps = hops.map(({ description, path }) => `${description} (${report.where(path)})`)
    const message = `a cycle would copy messages for ever: ${steps.join(', then ')}${more ? ', and so on' : ''}`
    report.error(hops[0].path, message, 'Remove one of these, or narrow its source so that it cannot match a copy.')
  })
}

class Graph {
  /** The sources of each broker, by filter. */
  private readonly tries = new Map<string, Trie<Source[]>>()
  private readonly sources: Source[] = []
  private readonly targets = new Map<string, Vertex & { hop: CopyStep }>()

  add(from: string, filter: string, hop: CopyStep): void {
    const trie = this.tries.get(from) ?? new Trie<Source[]>()
    this.tries.set(from, trie)
    const alike = trie.ensure(filter, () => [])
    let source = alike.find(({ bridge }) => bridge === hop.bridge)
    if (!source) {
      source = { filter, bridge: hop.bridge, edges: [] }
      alike.push(source)
      this.sources.push(source)
    }
    const key = `${hop.to} ${hop.bridge ?? ''} ${hop.topics.pattern}`
    const target = this.targets.get(key) ?? { hop, edges: [] }
    this.targets.set(key, target)
    source.edges.push({ to: target, hop })
  }

  /** A depth-first search with an explicit stack, since a chain may be 10,000 routes long. */
  findCycles(found: (hops: CopyStep[], more: boolean) => void): void {
    for (const target of this.targets.values()) this.link(target)
    for (const start of this.sources) {
      if (start.done) continue
      start.depth = 0
      const stack: { vertex: Vertex; taken: number; reported?: boolean }[] = [{ vertex: start, taken: 0 }]
      for (let top = stack.at(-1); top; top = stack.at(-1)) {
        const next = top.vertex.edges[top.taken++]?.to
        if (!next) {
          top.vertex.done = true
          stack.pop()
        } else if (next.depth === undefined) next.depth = stack.push({ vertex: next, taken: 0 }) - 1
        else if (!next.done && !stack[next.depth].reported) {
          stack[next.depth].reported = true
          const shown = stack.slice(next.depth, next.depth + 2 * MAX_HOPS_SHOWN)
          const hops = shown.flatMap(({ vertex, taken }) => vertex.edges[taken - 1].hop ?? [])
          found(hops, next.depth + shown.length < stack.length)
        }
      }
    }
  }

  private link({ hop, edges }: Vertex & { hop: CopyStep }): void {
    const trie = this.tries.get(hop.to)
    if (!trie) return
    searchFilters(trie, hop.topics.filter, 'overlaps', (alike) => {
      // A bridge never sends a message back to where it came from.
      const others = alike.filter(({ bridge }) => bridge === undefined || bridge !== hop.bridge)
      if (hop.topics.overlapsFilter(alike[0].filter)) edges.push(...others.map((to) => ({ to })))
    })
  }
}
