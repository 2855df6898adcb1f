import { render } from 'preact'
import { captureToken } from './live/api.ts'
import { App } from './live/app.tsx'

captureToken()
render(<App />, document.getElementById('page') as HTMLElement)
