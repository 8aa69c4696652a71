"""Counting n-grams of integer tokens."""

import numpy as np

import oploom as ol
import oploom_math as xp

from .._common import Node, choice, converts

_MOST_SKIPPED = 256


@converts("TfIdfVectorizer")
def tf_idf(node: Node, x: ol.Var) -> ol.Var:
    pool, places = np.array(node.attrs["pool_int64s"]), np.array(node.attrs["ngram_indexes"])
    rows, counts = xp.reshape(x, (-1, x.shape[-1])), []
    skipped = node.attrs["max_skip_count"]
    if isinstance(x.shape[-1], int):
        skipped = min(skipped, x.shape[-1])
    if skipped > _MOST_SKIPPED:
        raise ValueError(f"max_skip_count can be at most {_MOST_SKIPPED}, got {node.attrs['max_skip_count']}")
    for n, listed in enumerate(np.split(pool, node.attrs["ngram_counts"][1:]), 1):
        grams = listed.reshape(-1, n).astype(np.int64)
        total = xp.zeros((rows.shape[0], len(grams)), dtype=np.float32)
        wanted = len(grams) > 0 and node.attrs["min_gram_length"] <= n <= node.attrs["max_gram_length"]
        for gap in range(1, skipped + 2 if n > 1 else 2) if wanted else ():
            starts = xp.arange(ol.dims.maximum(x.shape[-1] - (n - 1) * gap, 0))
            seen = xp.take(rows, starts[:, None] + np.arange(n) * gap, axis=1)
            total = total + xp.sum(xp.all(seen[:, :, None] == grams, axis=-1), axis=1, dtype=total.dtype)
        counts.append(total)
    empty = xp.zeros((int(places.max()) + 1, rows.shape[0]), dtype=np.float32)
    found = xp.scatter(empty, [places], xp.concat(counts, axis=1).T, mode="add").T
    mode, weights = choice(node, "mode", ("TF", "IDF", "TFIDF")), np.float32(node.attrs.get("weights", 1))
    found = found if mode == "TF" else (xp.minimum(found, 1) if mode == "IDF" else found) * weights
    return xp.reshape(found, (*x.shape[:-1], found.shape[1]))
