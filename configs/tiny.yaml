# htsnet train --config tiny
# For tests: it learns the built-in scene in about half a minute on 2 cores.
steps: 700
encoder: {width: 16, blocks: 2, top_cells: 8}
appearance: {steps: 150, memory: 32, width: 8, batch: 4, max_rows: 24, learning_rate: 0.01, margin: 15}
patches: {backbone: null}
training: {batch: 16, crop: 32, learning_rate: 0.01, occluded: 0.2, disturbed: 0.02, relit: 0.1, shaded: 0, low_rate: 0.3}
weak: {classifier_steps: 200, cleaner_steps: 50, novel_videos: 1}
