# How many claims will a policy bring in the time that it is insured? More power may never lower the answer.
ingest:
  files: ../data/policies.csv
columns:
  label: claims
  exposure: years_insured
split:
  fractions: {train: 0.6, valid: 0.15, test: 0.25}
train:
  monotone: {power: increasing}
  params: {objective: poisson, num_leaves: 7, min_data_in_leaf: 200}
evaluate:
  segments: [area]
