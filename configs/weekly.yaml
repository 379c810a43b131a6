# Retrain on whatever files have arrived, and replace the model in service only with one that is at least as good.
ingest:
  files: ../data/weeks/*.csv
columns:
  label: outcome
  positive: fraud
  group: card
split:
  fractions: {train: 0.7, valid: 0.1, test: 0.2}
train:
  metric: average_precision
  params: {num_leaves: 7, min_sum_hessian_in_leaf: 5}
release:
  alias: production
  require: {auc: 0.8}
  beat: true
# notify: {urls: ["${CHAT_URL}"]}
