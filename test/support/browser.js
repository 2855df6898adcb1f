const { existsSync } = require('node:fs')
const { delimiter, join } = require('node:path')
const { chromium } = require('playwright-core')

function launchBrowser() {
  const onPath = process.env.PATH.split(delimiter).map((directory) => join(directory, 'chromium'))
  const executablePath = process.env.CHROMIUM ?? onPath.find((path) => existsSync(path))
  if (!executablePath) throw new Error('Chromium is not on PATH. Install it, or set CHROMIUM to a Chrome or Chromium.')
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] })
}

module.exports = { launchBrowser }
