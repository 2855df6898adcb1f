type Groups<Key, Item> = Map<Key, [Item, ...Item[]]>

/** `Map.groupBy`, with each group typed as a non-empty array. */
export function groupBy<Item, Key>(items: Item[], keyOf: (item: Item) => Key): Groups<Key, Item> {
  return Map.groupBy(items, keyOf) as Groups<Key, Item>
}

/** Adds each item to the group of every key that `keysOf` returns. */
export function groupByEach<Item, Key>(items: Item[], keysOf: (item: Item) => Key[]): Groups<Key, Item> {
  const groups: Groups<Key, Item> = new Map()
  for (const item of items) {
    for (const key of keysOf(item)) if (!groups.get(key)?.push(item)) groups.set(key, [item])
  }
  return groups
}
