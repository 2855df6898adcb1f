schemaVersion: 1
thresholds:
  - { scorer: right_queue, metric: passRate, min: 0.8 }
  - { scorer: structured_output_compliance, metric: min, min: 1 }
  - { scorer: answer_relevancy, metric: avg, min: 0.7 }
baseline:
  maxRegression: 0.05
  # A judge's scores vary more from one evaluation to the next.
  perScorer: { answer_relevancy: 0.15 }
