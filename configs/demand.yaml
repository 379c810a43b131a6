# What will each store sell, and between which bounds on eight days in ten? Judged by three backtests and the last days.
ingest:
  files: ../data/sales.csv
transform:
  derive:
    weekday: dayofweek(day)
columns:
  label: sold
  time: day
split:
  method: time
  gap: 7d
  folds: 3
train:
  quantiles: [0.1, 0.9]
  params: {objective: poisson, num_leaves: 15, learning_rate: 0.2}
evaluate:
  segments: [day]
