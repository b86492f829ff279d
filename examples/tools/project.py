"""Describes a picture of embeddings in two dimensions: PCA, t-SNE and UMAP of each matrix in a safetensors file."""

import argparse
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from umap import UMAP

LABELLED = 12  # more would cover the points


def kind(token: str) -> str:
    word = token.strip()
    if word.isdigit():
        return "number"
    if not word.isalpha():
        return "other"
    if not token.startswith(" "):
        return "part of a word"
    return "capitalised" if word[0].isupper() else "word"


def methods(points: int) -> dict[str, Any]:
    return {
        "PCA": PCA(2, random_state=0),
        "t-SNE": TSNE(2, perplexity=min(30, (points - 1) / 3), metric="cosine", random_state=0),
        "UMAP": UMAP(n_neighbors=min(15, points - 1), metric="cosine", random_state=0, n_jobs=1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embeddings", type=Path, help="its metadata has the rows' `labels`, as JSON")
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)  # about the libraries' own defaults, which no user can act on
    with safe_open(arguments.embeddings, "np") as file:
        labels = json.loads(file.metadata()["labels"])
        matrices = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    panels = [
        {
            "title": f"{arm}, {name}",
            "points": np.round(method.fit_transform(matrix).astype(float), 3).tolist(),
            "kinds": [kind(label) for label in labels],
            "labels": {row: labels[row] for row in range(0, len(labels), max(1, len(labels) // LABELLED))},
        }
        for name, method in methods(len(labels)).items()
        for arm, matrix in matrices.items()
    ]
    title = f"First embeddings of the {len(labels)} commonest tokens"
    picture = {"title": title, "columns": len(matrices), "panels": panels}
    arguments.picture.write_text(json.dumps(picture), encoding="utf-8")


if __name__ == "__main__":
    main()
