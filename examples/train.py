"""Train from Python, and use the model.

python examples/train.py DATA OUTPUT_DIRECTORY [RECIPE]
"""

import logging
import sys

import structclip

logging.basicConfig(format="%(message)s")
logging.getLogger("structclip").setLevel(logging.INFO)  # shows progress

data, output_directory, recipe = [*sys.argv[1:], "default"][:3]
result = structclip.train(data, output_directory, recipe, settings={"train.epochs": 1})

print(result.verdict.format_text())
for name, benchmark in result.metrics["benchmarks"].items():
    before, after = (scores["score"] for scores in benchmark["models"].values())
    print(f"{name}: {before:.1f} -> {after:.1f}")

model = structclip.load(result.model_directory)
first, second = model.encode_text(["a red square above a blue circle", "a blue square above a red circle"])
print(f"cosine of two captions with swapped colors: {first @ second:.3f}")
