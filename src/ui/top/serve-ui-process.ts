// What `serve --ui` runs, with its control socket as the argument.
import { ApiClient } from '../../api/client/client.js'
import { BrokerConnection } from './broker-connection.js'
import { runTop } from './top.js'

await runTop(await BrokerConnection.open(new ApiClient({ socketPath: process.argv[2] })), 'stop broker')
process.exit()
