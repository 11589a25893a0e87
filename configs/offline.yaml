# htsnet train --config offline --data DIR --out runs/offline
# The best model that needs no download. It has no pretrained patches, and sees no colour.
patches:
  backbone: null
