"""Whether the training features fall into groups that follow the folders, and not the content.

python benchmarks/feature_clusters.py DATA
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.video.features import read_features

CLUSTERS = 5

if __name__ == "__main__":
    sources = find_dataset(Path(sys.argv[1])).train
    means = scale(
        np.stack([read_features(source).mean(axis=(0, 1)) for source in sources]).astype(float)
    )
    clusters = KMeans(CLUSTERS, n_init=10, random_state=0).fit_predict(means)
    for cluster in range(CLUSTERS):
        print(
            dict(
                Counter(s.category for s, c in zip(sources, clusters, strict=True) if c == cluster)
            )
        )
