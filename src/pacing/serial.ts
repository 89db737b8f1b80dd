/** Runs tasks one after another. A task that fails rejects only its own promise, which need not be awaited. */
export class Serial {
  private last: Promise<unknown> = Promise.resolve()

  run<Result>(task: () => Promise<Result>): Promise<Result> {
    const done = this.last.then(task)
    this.last = done.catch(() => {})
    return done
  }

  /** Resolves once the tasks queued so far have succeeded or failed. */
  async idle(): Promise<void> {
    await this.last
  }
}
