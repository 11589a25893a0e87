# htsnet train --config tiny
# For tests: it learns the built-in scene in under half a minute on 2 cores.
steps: 300
encoder: {width: 16, blocks: 2, top_cells: 8}
training: {batch: 16, crop: 32, learning_rate: 0.01}
weak: {classifier_steps: 200, cleaner_steps: 50}
