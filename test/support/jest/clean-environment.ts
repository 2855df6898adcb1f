// A developer's own keys and servers must never be reached from a test.
for (const name of Object.keys(process.env)) {
  if (/_API_KEY$|_BASE_URL$|_TOKEN$|^AWS_|^AZURE_|^FERMATA_(MODEL|ENCRYPTION_KEYS)$|^TEMPORAL_(?!CLI$)/.test(name))
    delete process.env[name]
}
