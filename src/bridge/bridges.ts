import type { Hub } from '../hub.js'

export class Bridges {
  constructor(readonly hub: Hub) {}

  async start(): Promise<void> {}

  async stop(): Promise<void> {}
}
