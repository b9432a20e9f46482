"""The README.md of a trained model."""

from __future__ import annotations

import dataclasses

import yaml

from structclip.config.settings import Scoring, Settings
from structclip.data.subset import DatasetSubset
from structclip.training.state import TrainState

_SCORING_DESCRIPTIONS = {
    "global": "global, the cosine of the two embeddings",
    "grounded": "grounded, the cosine plus terms that check the caption's scene graph against the image's patches",
}
_TEMPLATE = """\
---
library_name: structclip
tags: [clip, structure-clip]
---
# Structure-CLIP fine-tuned from `{clip}`

Scores images against English captions, with attention to who does what to whom and which attribute belongs to what.

```python
import structclip

model = structclip.load("path/to/this/directory")
model.score("photo.jpg", ["an astronaut riding a horse", "a horse riding an astronaut"])
```

- Scoring: {scoring}
- Training data: {image_count:,} images, {caption_count:,} captions
- Checkpoint: {checkpoint}

The run's `metrics.json` and `report.html` hold its scores. The model inherits the biases and the licence terms of its
starting weights and of its training data.

## Settings

```yaml
{settings}```
"""


def format_model_card(settings: Settings, training_set: DatasetSubset, state: TrainState, scoring: Scoring) -> str:
    return _TEMPLATE.format(
        scoring=_SCORING_DESCRIPTIONS[scoring],
        clip=settings.clip,
        image_count=len(training_set),
        caption_count=training_set.images["captions"].sum(),
        checkpoint=describe_checkpoint(state),
        settings=yaml.safe_dump(dataclasses.asdict(settings), sort_keys=False),
    )


def describe_checkpoint(state: TrainState) -> str:
    """Say which step the model comes from, and why."""
    if state.best_step == 0:
        return f"the starting weights, because {state.step} steps of training only lowered the validation score"
    return f"step {state.best_step} of {state.step}, the best on validation ({state.best_score:.1f})"
