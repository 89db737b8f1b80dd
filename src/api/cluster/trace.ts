import { asksAboutPast, type TraceLine, type TraceOptions } from '../../observe/trace/lines.js'
import { TraceMerger } from '../../observe/trace/merger.js'
import { TraceSelector } from '../../observe/trace/selector.js'
import type { LineSink } from '../../pacing/line-sink.js'
import { messageOf } from '../../text/user-error.js'
import type { ApiContext } from '../context.js'
import { clientOf, type NodeRef, nodesOf } from './nodes.js'

/** How often to check for nodes that have joined or come back. */
const NODE_POLL_MS = 250

/** A trace on every node, as one stream. */
export class ClusterTrace {
  private readonly merger: TraceMerger
  /** The names of the nodes whose traces are attached, and the ids of those that are being read or tried. */
  private readonly attached: string[] = []
  private readonly reading = new Set<string>()
  /** The names of the nodes that have been reported as lost. */
  private readonly lost = new Set<string>()
  private readonly past: TraceLine[] = []
  private begin: () => void = () => {}
  /** Resolves once the history is sent. Until then, each node buffers its live lines or skips them. */
  private readonly begun = new Promise<void>((resolve) => {
    this.begin = resolve
  })

  constructor(
    private readonly context: ApiContext,
    private readonly options: TraceOptions,
    private readonly sink: LineSink<TraceLine>,
  ) {
    this.merger = new TraceMerger(new TraceSelector(options), context.config.cluster?.name, (line) => sink.write(line))
  }

  async run(): Promise<void> {
    const { context, sink, merger } = this
    const reads: Promise<void>[] = []
    await Promise.all(nodesOf(context).map((node) => new Promise<void>((ready) => reads.push(this.read(node, ready)))))
    sink.write({ type: 'attached', node: context.config.name, nodes: this.attached.toSorted() })
    if (asksAboutPast(this.options)) {
      for (const line of merger.mergePast(this.past.splice(0))) {
        sink.write(line)
        if (sink.congested) await sink.drained()
      }
      if (this.options.until === undefined) sink.write({ type: 'live', node: context.config.name })
    }
    this.begin()
    if (this.options.until !== undefined) return void (await Promise.all(reads))
    const timer = setInterval(() => {
      merger.releaseOverdue()
      for (const node of nodesOf(context)) if (!node.self && !this.reading.has(node.id)) void this.read(node)
    }, NODE_POLL_MS)
    await sink.closed
    clearInterval(timer)
  }

  /** `ready` is given for nodes that are present from the start. It is called once the node is live, or has failed. */
  private async read(node: NodeRef, ready?: () => void): Promise<void> {
    const { sink } = this
    const options = ready ? this.options : { ...this.options, since: undefined, limit: undefined }
    const start = asksAboutPast(options) ? 'live' : 'attached'
    const take = this.merger.addNode()
    let live = false
    this.reading.add(node.id)
    try {
      for await (const lines of clientOf(this.context, node, 'alone').batches('trace', options, sink.signal)) {
        for (const line of lines) {
          if (line.type === 'formats' || line.type === 'sparkplug') sink.write(line)
          else if (live) take(line)
          else if (line.type !== start) this.past.push(line)
          else {
            live = true
            await this.joined(node, ready)
          }
        }
        await sink.drained()
      }
      if (options.until !== undefined) this.attached.push(node.name)
    } catch (error) {
      ready?.()
      await this.begun
      if (!this.lost.has(node.name)) sink.write({ type: 'node-lost', node: node.name, reason: messageOf(error) })
      this.lost.add(node.name)
    } finally {
      ready?.()
      this.reading.delete(node.id)
    }
  }

  private async joined({ name }: NodeRef, ready?: () => void): Promise<void> {
    this.lost.delete(name)
    if (ready === undefined) return this.sink.write({ type: 'node-attached', node: name })
    this.attached.push(name)
    ready()
    await this.begun
  }
}
