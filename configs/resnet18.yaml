# htsnet train --config resnet18 --data DIR --out runs/many
# For many or moving cameras. It needs anomalous training videos, and fetches 47 MB of weights once.
footage:
  max_rows: 224
encoder:
  backbone: timm/resnet18.a1_in1k
