# Will a flight from New York arrive more than 15 minutes late? Tested on aircraft that training never saw.
ingest:
  files: ../data/flights.csv.zip
  null_values: [NA]
transform:
  derive:
    late: arr_delay > 15
    weekday: dayofweek(make_date(year, month, day))
  filter: arr_delay IS NOT NULL
columns:
  label: late
  group: tailnum
  features: [month, day, weekday, sched_dep_time, sched_arr_time, distance, carrier, origin, dest]
split:
  fractions: {train: 0.7, valid: 0.15, test: 0.15}
