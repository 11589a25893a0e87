# htsnet train --config gpu --data DIR --out runs/gpu
# Sized for one large GPU. Neither its speed nor its accuracy has been measured on one.
encoder:
  precision: bfloat16
training:
  batch: 512
machine:
  memory_mb: 32768
  steps_per_dispatch: 25
  log_every: 200
