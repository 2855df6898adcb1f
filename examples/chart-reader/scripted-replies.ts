import { inflateSync } from 'node:zlib'
import { scriptedModel } from 'fermata-agents/testing'

const PIXELS_BETWEEN_LINES = 40

/** The dark pixels in each column. It reads only PNGs like chart.png: 8-bit grey, unfiltered, in one chunk. */
function columnHeights(png: Buffer): number[] {
  const [width, height] = [png.readUInt32BE(16), png.readUInt32BE(20)]
  const pixels = inflateSync(png.subarray(png.indexOf('IDAT') + 4))
  const rows = Array.from({ length: height }, (_, y) => pixels.subarray(y * (width + 1) + 1))
  return Array.from({ length: width }, (_, x) => rows.filter((row) => row[x] < 128).length)
}

export const reader = scriptedModel(({ messages: [{ content }] }) => {
  const [image, question] = content
  if (image.type !== 'image' || image.source.type !== 'base64' || question.type !== 'text')
    throw new Error('Expected a base64 image and then a text block.')
  const step = Number(/(\d+) apart/.exec(question.text)?.[1])
  const values = columnHeights(Buffer.from(image.source.data, 'base64'))
    .filter((height, x, heights) => height > 0 && !heights[x - 1])
    .map((height) => (height / PIXELS_BETWEEN_LINES) * step)
  const moves = values.slice(1).map((value, i) => value - values[i])
  const trend = moves.every((move) => move > 0) ? 'rising' : moves.every((move) => move < 0) ? 'falling' : 'mixed'
  return JSON.stringify({ values, trend })
})
