/** One kind of event. On the message path, check `heard` (whether there is a listener) before `emit`. */
export class Signal<Args extends unknown[]> {
  heard = false
  /** A lone listener is called directly, so that the place that emits can inline it. */
  emit: (...args: Args) => void = () => {}
  private listeners: ((...args: Args) => void)[] = []

  /** Returns the function that stops listening. */
  on(listener: (...args: Args) => void): () => void {
    this.set([...this.listeners, listener])
    return () => this.set(this.listeners.filter((other) => other !== listener))
  }

  private set(listeners: ((...args: Args) => void)[]): void {
    this.listeners = listeners
    this.heard = listeners.length > 0
    const toAll = (...args: Args): void => {
      for (let index = 0; index < listeners.length; index++) listeners[index](...args)
    }
    this.emit = listeners.length === 1 ? listeners[0] : toAll
  }
}
