"""Face identification: the gate, the embedder, the gallery and their evaluation."""
