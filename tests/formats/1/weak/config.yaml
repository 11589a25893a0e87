seed: 0
steps: 150
fps: null
part: null
frames_per_row: null
footage:
  max_rows: 160
  crop: [0.0, 0.0, 1.0, 1.0]
  ignore: []
  frames: 5
  gap_s: 0.2
  stride: 2
encoder:
  backbone: null
  precision: float32
  width: 8
  blocks: 2
  places: [2, 3, 2]
  top_cells: 4
  projection: 8
  dropout: 0.5
graph:
  window: 64
  reach: 7
  embedding: [4]
  hidden: 4
  dropout: 0.0
  anchored: true
training:
  batch: 16
  crop: 32
  learning_rate: 0.01
  weight_decay: 0.05
  synthesis: true
  crowded: 0.5
  backwards: 0.5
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
  keep: 0.5
  confident: 0.3
  indirect: 1.0
  momentum: 0.5
  pattern_penalty: 0.03
alarm: {holdout: 0.1, quantile: 0.96, min_segments: 2}
machine: {cache: null, memory_mb: 4096, steps_per_dispatch: null, cluster: false,
  coordinator: null, processes: 1, process: 0, log_every: 50, save_every_s: 60.0}
table:
  seeds: 3
  protocol: null
  variants: []
