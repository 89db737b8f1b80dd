import type { Hub } from '../hub.js'

export class Inspector {
  constructor(readonly hub: Hub) {}

  async start(): Promise<void> {}

  async stop(): Promise<void> {}
}
