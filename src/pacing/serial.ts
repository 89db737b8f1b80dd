/** Runs tasks one after another. One that fails rejects only its own promise, which need not be awaited. */
export class Serial {
  private last: Promise<unknown> = Promise.resolve()

  run<Result>(task: () => Promise<Result>): Promise<Result> {
    const done = this.last.then(task)
    this.last = done.catch(() => {})
    return done
  }

  /** Resolves once the tasks given so far have ended, in whatever way. */
  async idle(): Promise<void> {
    await this.last
  }
}
