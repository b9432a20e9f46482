"""Retrieve candidates with your own vector database, and rerank them by the query's structure.

python examples/rerank.py MODEL IMAGE_DIRECTORY INDEX_DIRECTORY QUERY
"""

import sys

import numpy as np
import pyarrow.parquet as pq

import structclip

CANDIDATE_COUNT = 50

model_address, image_directory, index_directory, query = sys.argv[1:]
model = structclip.load(model_address)
index = structclip.SearchIndex(model, index_directory)
index.update(image_directory, write_parquet=True)

# Load these ids and vectors into your database. Here, a NumPy matrix takes its place.
rows = pq.read_table(index_directory, columns=["id", "embedding"]).to_pydict()
similarities = np.array(rows["embedding"]) @ model.encode_text(query)[0].numpy()
candidate_ids = [rows["id"][row] for row in np.argsort(-similarities)[:CANDIDATE_COUNT]]

for result in index.rerank(query, candidate_ids)[:5]:
    print(f"{result.score:.3f}  {result.id}")
