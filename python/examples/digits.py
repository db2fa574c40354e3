"""Write scikit-learn's handwritten digits as a hypergraph for `rhgnn train`.

Each image is a vertex, and forms one hyperedge with its nearest neighbours in pixel space.

    python python/examples/digits.py out/digits.npz
    rhgnn train out/digits.npz
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

HYPEREDGE_SIZE = 10


def write_digits(path: Path) -> None:
    pixels, labels = load_digits(return_X_y=True)
    search = NearestNeighbors(n_neighbors=HYPEREDGE_SIZE).fit(pixels)
    members = np.sort(search.kneighbors(pixels, return_distance=False), axis=1)
    features = csr_matrix(pixels / pixels.max(), dtype=np.float32)
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(
        path,
        num_v=len(pixels),
        indptr=np.arange(0, members.size + 1, HYPEREDGE_SIZE),
        indices=members.ravel(),
        labels=labels,
        x_shape=features.shape,
        x_indptr=features.indptr,
        x_indices=features.indices,
        x_data=features.data,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the digits hypergraph as an .npz file.")
    parser.add_argument("output", type=Path)
    write_digits(parser.parse_args().output)
