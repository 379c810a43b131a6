# Order each search's results. The log is shuffled; Shardwise regroups it, and keeps each user in one split.
ingest:
  files: ../data/searches.csv
columns:
  label: relevance
  query: search
  group: user
train:
  metric: ndcg@5
  params: {num_leaves: 15, learning_rate: 0.05}
evaluate:
  metrics: [map@10, mrr]
