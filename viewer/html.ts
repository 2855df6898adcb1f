import { hash } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { OfflineData } from './types.ts'

export function renderOfflinePage(data: OfflineData): Promise<string> {
  // Escaping "<" prevents the data from closing its script element.
  const json = JSON.stringify(data).replaceAll('<', '\\u003c')
  return renderPage('offline', "'none'", `<script id="data" type="application/json">${json}</script>`)
}

/** The live page embeds no data, and fetches it from the handler that serves the page. */
export function renderLivePage(): Promise<string> {
  return renderPage('live', "'self'", '')
}

async function renderPage(entry: 'offline' | 'live', connectTo: string, data: string): Promise<string> {
  const [script, style] = await Promise.all([readAsset(`${entry}.js`), readAsset('style.css')])
  const policy = `default-src 'none'; script-src ${computeHash(script)}; style-src ${computeHash(style)}; img-src data:; connect-src ${connectTo}; base-uri 'none'; form-action 'none'`
  return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>Fermata</title>
<link rel="icon" href="${ICON}">
<style>${style}</style>
</head>
<body>
<div id="page"></div>
<noscript>This page needs JavaScript.</noscript>
${data}
<script>${script}</script>
</body>
</html>
`
}

const ICON = `data:image/svg+xml,${encodeURIComponent(
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16" fill="#6d6af0"><path d="M0 12a8 8.5 0 0 1 16 0h-1.2a6.8 6.3 0 0 0-13.6 0z"/><circle cx="8" cy="10.5" r="1.7"/></svg>',
)}`

/** The build bundles these from `page/`. */
function readAsset(name: string): Promise<string> {
  return readFile(join(import.meta.dirname, 'assets', name), 'utf8')
}

function computeHash(text: string): string {
  return `'sha256-${hash('sha256', text, 'base64')}'`
}
