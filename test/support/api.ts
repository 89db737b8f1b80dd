import { ApiClient } from '../../src/api/client/client.js'

/** The typed client of a hub in this process, over its real control socket: `apiOf(await startHub())`. */
export const apiOf = ({ hub }) => new ApiClient({ socketPath: hub.api.socketPath })
