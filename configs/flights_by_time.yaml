# The same question, tested on the future, with the weather at departure joined in.
ingest:
  files: ../data/flights.csv.zip
  null_values: [NA]
transform:
  join:
    - files: ../data/weather.csv
      keys: [origin, time_hour]
      columns: [temp, wind_speed, precip, pressure, visib]
  derive:
    late: arr_delay > 15
    weekday: dayofweek(make_date(year, month, day))
  filter: arr_delay IS NOT NULL
columns:
  label: late
  time: time_hour
  features: [weekday, sched_dep_time, distance, carrier, origin, dest, temp, wind_speed, precip, pressure, visib]
split:
  method: time
  valid_from: 2013-11-01
  test_from: 2013-12-01
  gap: 1d
