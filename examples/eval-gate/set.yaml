name: ticket-triage
version: 1
cases:
  - id: double-charge
    input: I was charged twice for my March invoice.
    expected: { queue: billing }
    tags: [billing]
  - id: refund
    input: Please refund the seats that we never used.
    expected: { queue: billing }
    tags: [billing]
  - id: locked-out
    input: My password no longer works, and the reset mail never comes.
    expected: { queue: account }
  - id: export-crash
    input: The app crashes whenever I export a report.
    expected: { queue: bug }
  - id: blank-page
    input: Since yesterday the settings page shows only an error.
    expected: { queue: bug }
