# What `htsnet table` prints beside its own rows when the labels are a known benchmark's.
- name: UCSD Ped1
  ranges: caff7d3f30ac93818004bcb90e7ae6c7fae95dd2ce893188a2f1b4915f25a2e7
  tuned_on_odd: true
  source: Table 1 of Sriram and Purushotham (2024), doi:10.11591/ijai.v13.i4.pp4121-4128
  claim: HTSNet (PS)
  auc_percent:
    HTSNet (PS): 96.34
    Plug and play CNN: 95.70
    Influence-aware attention networks (ES): 94.20
    GrowingGas: 93.80
    AMDN: 92.10
    Chong and Tay: 89.90
    Sparse reconstruction: 86.00
    Ramachandra and Jones: 86.00
    Stacked RNN: 83.10
    ConvLSTM-AE: 81.50
    Frame-pred: 81.10
    ConvAE: 81.00
    Ramachandra et al.: 77.30
    Georgescu et al.: 76.30
    MPPCA+SF: 74.20
    Deep ordinal regression: 71.70
    Unmasking: 68.40
    SF: 67.50
    MPPCA: 66.80
    Motion influence map: 61.90
- name: UCF-Crime
  ranges: 47fda024fd3f00c7b8cf894c0dd95e6b04d17694b01194f277eb65cca526331b
  features: [32, 1, 2048]
  tuned_on_odd: false
  source: >-
    the GitHub repositories seominseok0429/Real-world-Anomaly-Detection-in-Surveillance-Videos-pytorch
    and annakosovskaya/crime_detection, for two-stream I3D features of this shape
  auc_percent:
    MIL ranking (mean over pairs of videos): 84.45
    MIL ranking (all rows pooled): 83.97
