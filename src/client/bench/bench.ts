import { setTimeout as delay } from 'node:timers/promises'
import { inParallel } from '../../pacing/in-parallel.js'
import { messageOf, UserError } from '../../text/user-error.js'
import { Clients } from './clients.js'
import type { BenchOptions, BenchResult, Faults, Load, Measures } from './load.js'
import { Meter } from './meter.js'
import { Traffic } from './traffic.js'

const TICK_MS = 100
const PROBE_MS = 25

/** Runs the load against a broker. Throws if the run cannot begin; later failures are reported in the result. */
export function bench(load: Load, options: BenchOptions): Promise<BenchResult> {
  return new BenchRun(load, options).result()
}

class BenchRun {
  private readonly faults: Faults = { lost: 0, repeated: 0, reordered: 0, corrupt: 0 }
  private readonly clients = new Clients((error) => this.end(error))
  private readonly meter: Meter
  private failure: Error | undefined
  private measures: Measures | undefined
  private onEnd: () => void = () => {}

  constructor(
    private readonly load: Load,
    private readonly options: BenchOptions,
  ) {
    const { shape, clients, messages } = load
    const expected = shape === 'connections' ? clients : shape === 'fan-out' ? messages * clients : messages
    this.meter = new Meter(expected, options.pid)
    options.signal?.addEventListener('abort', () => this.end(new UserError('Interrupted')))
  }

  async result(): Promise<BenchResult> {
    const { load, meter, faults } = this
    try {
      await (load.shape === 'connections' ? this.connections() : this.messages())
    } finally {
      await this.clients.close().catch((error: unknown) => {
        this.failure ??= new UserError(`Its sessions could not be removed: ${messageOf(error)}`)
      })
    }
    const { expected, completed } = meter
    const failure = this.failure?.message
    const ok = failure === undefined && Object.values(faults).every((count) => count === 0)
    const measures = this.measures as Measures
    return { ok, url: this.options.target.shown, load, expected, completed, ...faults, ...measures, failure }
  }

  private async connections(): Promise<void> {
    const { load, meter, options } = this
    meter.start()
    await inParallel(Array(load.clients).keys(), load.window, async (index) => {
      if (this.failure) throw this.failure
      const begunAt = performance.now()
      await this.clients.open(options.target, `c${index}`, load.persistent)
      meter.complete(begunAt, performance.now())
      options.onProgress?.(meter.completed, meter.expected)
    }).catch((error: Error) => {
      if (meter.completed === 0) throw error
      this.end(error)
    })
    this.end()
  }

  private async messages(): Promise<void> {
    const { load, meter, faults } = this
    const traffic = new Traffic(load, meter, faults, (error) => this.end(error))
    await traffic.connect(this.clients, this.options)
    await this.awaitProbes(traffic)
    const ended = new Promise<void>((resolve) => {
      this.onEnd = resolve
    })
    const ticker = this.watchProgress()
    meter.start()
    traffic.start()
    await ended
    clearInterval(ticker)
    traffic.stop()
    if (this.failure === undefined) await traffic.settle().catch((error: Error) => this.end(error))
    faults.lost = traffic.publishers.reduce((sum, { sent, readers }) => sum + sent * readers.length, -meter.completed)
  }

  private async awaitProbes(traffic: Traffic): Promise<void> {
    const { prefix, patience } = this.load
    const deadline = performance.now() + patience
    while (!traffic.probe() && this.failure === undefined) {
      if (performance.now() > deadline) {
        throw new UserError(
          `Messages under ${prefix}/ do not reach the subscribers`,
          'Check that this user may publish there and that any bridge carries it, or choose another --prefix.',
        )
      }
      await delay(PROBE_MS)
    }
    if (this.failure) throw this.failure
  }

  private watchProgress(): NodeJS.Timeout {
    const { meter, load } = this
    let seen = 0
    let idle = 0
    return setInterval(() => {
      idle = meter.completed === seen ? idle + TICK_MS : 0
      seen = meter.completed
      this.options.onProgress?.(seen, meter.expected)
      if (idle >= load.patience) this.end(new UserError(`Nothing arrived for ${load.patience / 1000} s`))
    }, TICK_MS)
  }

  private end(error?: Error): void {
    this.failure ??= error
    this.measures ??= this.meter.read()
    this.onEnd()
  }
}
