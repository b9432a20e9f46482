"""Train with a loss of your own.

python examples/custom_loss.py DATA OUTPUT_DIRECTORY [RECIPE]

The commands take a loss from a module in the working directory: --set loss.custom=custom_loss:SoftMarginLoss
"""

import sys

from torch import Tensor
from torch.nn import functional as F

import structclip
from structclip.model.structure_clip import StructureClip
from structclip.training.logits import BatchFeatures, compute_margins, compute_masked_mean
from structclip.training.losses import StructureClipLoss, get_loss_logit_parameters


class SoftMarginLoss(StructureClipLoss):
    """Replaces the hinge on each caption's negatives by a logistic loss, which never reaches zero."""

    def forward(self, batch: BatchFeatures, model: StructureClip) -> dict[str, Tensor]:
        similarities = model.compute_similarity(batch.images, batch.texts)
        scale, bias = get_loss_logit_parameters(model, self.settings)
        contrastive = self.compute_terms(batch, similarities, scale, bias)["contrastive"]
        margins, valid_mask = compute_margins(batch, similarities)
        soft_margin = compute_masked_mean(F.softplus(-scale.detach() * margins), valid_mask)
        # `total` is minimized, and every term is logged.
        return {"total": contrastive + soft_margin, "contrastive": contrastive, "soft_margin": soft_margin}


if __name__ == "__main__":
    data, output_directory, recipe = [*sys.argv[1:], "default"][:3]
    result = structclip.train(data, output_directory, recipe, settings={"loss.custom": SoftMarginLoss})
    print(result.verdict.format_text())
