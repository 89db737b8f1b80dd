import chalk from 'chalk'
import { Box } from 'ink'
import type { ReactNode } from 'react'
import type { KeyBinding, PaneSize } from '../view.js'
import { movement } from './list-cursor.js'
import { inside, Panel, type Split } from './panel.js'

/** The pane with the details of a list's selected row. Enter zooms it to the whole view, where it scrolls. */
export class DetailPane {
  private zoomed = false
  private top = 0
  private page = 1

  /** Returns the list's key bindings, or the pane's own while it is zoomed. */
  bindings(ofList: KeyBinding[]): KeyBinding[] {
    const toggle = (): void => {
      this.zoomed = !this.zoomed
      this.top = 0
    }
    if (!this.zoomed) return [...ofList, { keys: ['enter'], hint: ['enter', 'open'], run: toggle }]
    const scroll = movement('scroll', this.page, (rows) => {
      this.top = Math.min(Math.max(0, this.top + rows), Number.MAX_SAFE_INTEGER)
    })
    return [scroll, { keys: ['escape', 'enter'], hint: ['esc', 'back'], run: toggle }]
  }

  draw(
    whole: PaneSize,
    room: Split,
    list: ReactNode,
    title: string,
    linesAt: (width: number, height: number) => string[],
  ): ReactNode {
    const size = this.zoomed ? whole : room.detail
    if (size.height === 0) return list
    const { width, height } = inside(size)
    const lines = linesAt(width - 1, height)
    this.page = height
    this.top = Math.max(0, Math.min(this.top, lines.length - height))
    const below = lines.length - this.top - height
    const note = below > 0 ? chalk.dim(`${below} more ${this.zoomed ? '↓' : '(enter)'}`) : ''
    return (
      <Box flexDirection={room.across ? 'row' : 'column'}>
        {!this.zoomed && list}
        <Panel {...size} title={title} note={note} lines={lines.slice(this.top, this.top + height)} />
      </Box>
    )
  }
}
