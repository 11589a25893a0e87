# htsnet train --config paper --data UCSD_PED1 --protocol weak-cv --fold 1 --out runs/paper-1
# Eq. 1-9 as printed, with the widths of Zhong et al. and no synthetic anomalies. It needs anomalous
# training videos. A clip of up to 64 segments (26 s) has complete graphs. See docs/results.md.
steps: 1500
graph:
  reach: null
  embedding: [512, 128]
  hidden: 32
  dropout: 0.6
  anchored: false
novelty:
  enabled: false
training:
  synthesis: false
weak:
  bag: [8, 1]
  top_share: 1.0
  trust: 1.0
  classifier_steps: 500
  cleaner_steps: 500
