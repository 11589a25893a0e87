seed: 0
steps: 200
fps: null
fps_for_files: true
part: null
frames_per_row: null
footage:
  max_rows: 160
  crop: [0.0, 0.0, 1.0, 1.0]
  ignore: []
  frames: 5
  gap_s: 0.2
  stride: 2
  interpolate: true
  stabilise: true
flow:
  scales: [1, 2, 4]
  damping: 5.0
encoder:
  backbone: null
  precision: float32
  width: 8
  blocks: 2
  places: [2, 3, 2]
  top_cells: 4
  pixel_scale: 3.0
  exceptions: 0
  projection: 8
  dropout: 0.5
appearance: {enabled: true, max_rows: 16, still_gap_s: 1.2, memory: 8, added: 0, neighbours: 3,
  accept_after_s: 24.0, width: 8, persist_s: 2.8, margin: 7.0, normal_slope: 0.4,
  join_s: 30.0, steps: 200, batch: 4, learning_rate: 0.01}
novelty: {enabled: true, memory: 64, reach: 14, neighbours: 2, width: 128, local: 0.6,
  weight: 6.0}
graph:
  window: 64
  reach: 7
  embedding: [4]
  hidden: 4
  dropout: 0.0
  anchored: true
  squash: 1.75
  feature_squash: 5.0
  max_correction: 0.25
  decay: 0.8
  logit_width: 2.5
  sharpness: 5.0
  gain: 5.0
training:
  batch: 16
  crop: 32
  learning_rate: 0.01
  weight_decay: 0.05
  synthesis: true
  crowded: 0.5
  backwards: 0.5
  occluded: 0.1
  disturbed: 0.05
  low_rate: 0.12
  one_way: 10
  max_footage_mb: 600
  mix: {untouched: 9, anywhere: 1, pasted: 4, hurried: 3, fast: 2, gliding: 2, pushed: 2,
    enlarged: 1, misplaced: 1, wide: 2, rolling: 1, lying: 1, blob: 2, towing: 1,
    riding: 1, crossing: 1}
weak:
  rounds: 2
  classifier_steps: 6
  cleaner_steps: 4
  learning_rate: 0.001
  bag: [2, 6]
  top_share: 0.17
  trust: 0.5
  novel_below: 0.8
  novel_videos: 3
  keep: 0.5
  confident: 0.3
  indirect: 1.0
  momentum: 0.5
  pattern_penalty: 0.3
  pattern_trend: 0.25
  pattern_deviation: 1.0
  pattern_focus: 0.6
alarm: {holdout: 0.1, stretches: 12, false_events_per_hour: 1.0, quantile: 0.96, min_segments: 2}
machine: {cache: null, memory_mb: 4096, steps_per_dispatch: null, cluster: false,
  coordinator: null, processes: 1, process: 0, log_every: 50, validate_every: 1000,
  save_every_s: 60.0}
table:
  seeds: 3
  protocol: null
  variants: []
