import { execFileSync } from 'node:child_process'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test } from 'vitest'
import { hashPassword } from '../../src/auth/password.js'
import { hubctl, ROOT, tempFolder } from '../support/cli.js'
import { connectClient, eventually, startHub, startServe } from '../support/hub.js'
import { lacks } from '../support/programs.js'

test('without a terminal it prints one snapshot', async () => {
  const { url } = await startHub()
  await (await connectClient(url, { clientId: 'sensor' })).publishAsync('plant/temp', '21', { qos: 1 })
  const [text, json] = await Promise.all([hubctl(['top']), hubctl(['top', '--json'])])
  expect(text).toMatchObject({
    code: 0,
    stderr: '',
    stdout: expect.stringMatching(/1 connected.*sensor.*plant\/temp/s),
  })
  expect(JSON.parse(json.stdout)).toMatchObject({
    status: { clients: 1 },
    clients: [{ clientId: 'sensor' }],
    topics: [{ topic: 'plant/temp', payload: '21' }],
    listeners: [{ url }],
  })
})

test('serve --ui refuses to start without a terminal', async () => {
  const run = await hubctl(['serve', '--ui', '--listen', 'tcp://127.0.0.1:0'])
  expect(run).toMatchObject({ code: 2, stderr: expect.stringContaining('needs a terminal') })
})

/** Runs hubctl in a tmux server of its own. The shell then says how it ended, and whether the line settings are back. */
function inTerminal(args, env = '') {
  const folder = tempFolder()
  const tmux = (...command) =>
    execFileSync('tmux', ['-u', '-S', join(folder, 'tmux'), '-f', '/dev/null', ...command], { encoding: 'utf8' })
  const run = `sh -c 'echo $$ > pid; exec "$@"' - "${process.execPath}" "${join(ROOT, 'bin/run.js')}" ${args}`
  const script = `echo before; was=$(stty -g); ${env} ${run}; code=$?; [ "$was" = "$(stty -g)" ] && echo "restored $code"; cat`
  writeFileSync(join(folder, 'run.sh'), `unset CI NO_COLOR FORCE_COLOR; ${script}`)
  tmux('new-session', '-d', '-x', '80', '-y', '24', '-c', folder, 'sh run.sh')
  onTestFinished(() => tmux('kill-server'))
  const sees = (text) => eventually(() => expect(tmux('capture-pane', '-p')).toMatch(text))
  return {
    tmux,
    sees,
    signal: (name) => process.kill(Number(readFileSync(join(folder, 'pid'), 'utf8')), name),
    async isRestored() {
      await sees('restored 0')
      expect(tmux('capture-pane', '-p', '-S', '-')).toMatch(/^before\n[^╭]*$/)
      expect(tmux('display', '-p', '#{alternate_on} #{cursor_flag} #{wrap_flag}')).toBe('0 1 1\n')
    },
  }
}

describe.skipIf(lacks('tmux'))('in a terminal', () => {
  const leave = (terminal, way) => (way.startsWith('SIG') ? terminal.signal(way) : terminal.tmux('send-keys', way))

  test.each(['q', 'C-c', 'SIGTERM'])('%s leaves the terminal as it was', async (way) => {
    await startHub()
    const terminal = inTerminal('top')
    await terminal.sees('0 open')
    expect(terminal.tmux('capture-pane', '-p', '-e')).toContain('\u001b[36m')
    leave(terminal, way)
    await terminal.isRestored()
  })

  test.each(['q', 'SIGTERM'])('%s stops serve --ui, which tells its clients', async (way) => {
    const terminal = inTerminal('serve --ui --listen tcp://127.0.0.1:0')
    await terminal.sees(/0 open.*q stop broker/s)
    const [url] = /tcp:\S+/.exec(terminal.tmux('capture-pane', '-p'))
    const client = await connectClient(url, { protocolVersion: 5 })
    const told = new Promise((resolve) => client.once('disconnect', resolve))
    await terminal.sees(/^ hubctl .*1 open/s)
    leave(terminal, way)
    await terminal.isRestored()
    expect(await told).toMatchObject({ reasonCode: 0x8b })
  })

  test('it follows a resize, and a broker that is killed and started again', async () => {
    const first = await startServe()
    const terminal = inTerminal('top')
    await terminal.sees(first.url)
    terminal.tmux('resize-window', '-x', '160', '-y', '50')
    await terminal.sees(/^╰─{158}╯\n.*quit/m)
    terminal.tmux('resize-window', '-x', '30', '-y', '8')
    await terminal.sees(/^top needs a window of 60x18.\n+$/)
    terminal.tmux('resize-window', '-x', '80', '-y', '24')
    first.child.kill('SIGKILL')
    await terminal.sees('reconnecting')
    const second = await startServe({}, { folder: first.folder })
    await terminal.sees(second.url)
  })

  test('it reaches a remote broker, and heeds NO_COLOR', async () => {
    const { hub, url } = await startHub({
      api: { listen: 'http://127.0.0.1:0', tokens: [await hashPassword('secret')] },
    })
    const terminal = inTerminal(`top --hub ${hub.api.url}`, 'HUBCTL_TOKEN=secret NO_COLOR=1')
    await terminal.sees(url)
    expect(terminal.tmux('capture-pane', '-p', '-e')).not.toContain('\u001b')
  })
})
