# Catch four frauds in five, with as few false alarms as can be, and probabilities that mean what they say.
ingest:
  files: ../data/payments.csv
columns:
  label: outcome
  positive: fraud
  group: card
split:
  folds: 5
  fractions: {train: 0.7, valid: 0.1, test: 0.2}
train:
  metric: average_precision
  threshold: {recall: 0.8}
  calibrate: true
  params: {num_leaves: 7, min_sum_hessian_in_leaf: 5}
evaluate:
  segments: [channel, amount]
