import { rangeOf } from '../../observe/source/event-source.js'
import { asksAboutPast, type Facts, type Stamp, type TraceLine, type TraceOptions } from '../../observe/trace/lines.js'
import { TraceMerger } from '../../observe/trace/merger.js'
import { type PastInput, PastMerger } from '../../observe/trace/past-merger.js'
import { TraceSelector } from '../../observe/trace/selector.js'
import type { LineSink } from '../../pacing/line-sink.js'
import { messageOf } from '../../text/user-error.js'
import type { ApiContext } from '../context.js'
import { clientOf, gapsOfGoneNodes, type NodeRef, nodesOf } from './nodes.js'

/** How often to check for nodes that have joined or come back. */
const NODE_POLL_MS = 250

/** These lines have no time to be merged by. */
const PASSED_ON: TraceLine['type'][] = ['formats', 'sparkplug', 'progress', 'prefiltered']

interface Milestone {
  reached: Promise<void>
  reach(): void
}

function milestone(): Milestone {
  let reach = (): void => {}
  const reached = new Promise<void>((resolve) => {
    reach = resolve
  })
  return { reached, reach }
}

interface NodeStart {
  attached: Milestone
  /** Its past has been merged, or it has failed. */
  caughtUp: Milestone
  past: PastInput
}

/** A trace on every node, as one stream. */
export class ClusterTrace {
  private readonly merger: TraceMerger
  /** The names of the nodes whose traces are attached, and the ids of those that are being read or tried. */
  private readonly attached: string[] = []
  private readonly reading = new Set<string>()
  /** The names of the nodes that have been reported as lost. */
  private readonly lost = new Set<string>()
  private readonly past = new PastMerger()
  /** The `attached` line has been sent. */
  private readonly announced = milestone()
  /** The past has been sent. Until then, each node buffers its live lines or skips them. */
  private readonly live = milestone()

  constructor(
    private readonly context: ApiContext,
    private readonly options: TraceOptions,
    private readonly sink: LineSink<TraceLine>,
  ) {
    this.merger = new TraceMerger(new TraceSelector(options), context.config.cluster?.name, (line) => sink.write(line))
  }

  async run(): Promise<void> {
    const { context, sink, merger, options } = this
    const nodes = nodesOf(context).map((node) => {
      const [attached, caughtUp] = [milestone(), milestone()]
      void this.read(node, { attached, caughtUp, past: this.past.addInput(merger.addNode()) })
      return { attached, caughtUp }
    })
    await Promise.all(nodes.map(({ attached }) => attached.reached))
    sink.write({ type: 'attached', node: context.config.name, nodes: this.attached.toSorted() })
    if (asksAboutPast(options)) for (const gap of gapsOfGoneNodes(context, rangeOf(options))) sink.write(gap)
    this.announced.reach()
    await Promise.all(nodes.map(({ caughtUp }) => caughtUp.reached))
    merger.releaseOverdue(Number.POSITIVE_INFINITY)
    if (options.until !== undefined) return
    if (asksAboutPast(options)) sink.write({ type: 'live', node: context.config.name })
    this.live.reach()
    const timer = setInterval(() => {
      merger.releaseOverdue()
      for (const node of nodesOf(context)) if (!node.self && !this.reading.has(node.id)) void this.read(node)
    }, NODE_POLL_MS)
    await sink.closed
    clearInterval(timer)
  }

  /** `start` is given for nodes that are present from the start. Only they are asked about the past. */
  private async read(node: NodeRef, start?: NodeStart): Promise<void> {
    const { sink } = this
    const options = start ? this.options : { ...this.options, since: undefined, limit: undefined }
    const take = this.merger.addNode()
    const goesLive = asksAboutPast(options) ? 'live' : 'attached'
    let live = false
    this.reading.add(node.id)
    try {
      for await (const lines of clientOf(this.context, node, 'alone').batches('trace', options, sink.signal)) {
        const past: (Facts & Stamp)[] = []
        for (const line of lines) {
          if (line.type === 'attached') await this.joined(node, start)
          if (PASSED_ON.includes(line.type)) sink.write(line)
          else if (live) take(line)
          else if ('time' in line) past.push(line)
          else if (line.type === goesLive) {
            await start?.past.push(past.splice(0))
            catchUp(start)
            await this.live.reached
            live = true
          }
        }
        await start?.past.push(past)
        await sink.drained()
      }
    } catch (error) {
      start?.attached.reach()
      await this.announced.reached
      if (!this.lost.has(node.name)) sink.write({ type: 'node-lost', node: node.name, reason: messageOf(error) })
      this.lost.add(node.name)
    } finally {
      catchUp(start)
      this.reading.delete(node.id)
    }
  }

  private async joined({ name }: NodeRef, start: NodeStart | undefined): Promise<void> {
    this.lost.delete(name)
    if (start === undefined) return this.sink.write({ type: 'node-attached', node: name })
    this.attached.push(name)
    start.attached.reach()
    await this.announced.reached
  }
}

function catchUp(start: NodeStart | undefined): void {
  start?.attached.reach()
  start?.past.end()
  start?.caughtUp.reach()
}
