import math
from collections import namedtuple

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from open_clip.loss import SigLipLoss
from torch.nn import functional as F

from structclip.config.settings import LossSettings
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.similarity import compute_similarity
from structclip.training.logits import BatchFeatures
from structclip.training.losses import StructureClipLoss
from structclip.training.validation import compute_accuracies

Embeddings = namedtuple("Embeddings", "images texts image_ids text_ids positive_count")
PAPER = LossSettings(margin=0.3, hinge_weight=1, contrast_negatives=False)
# Two images, each with one caption and one negative. The similarities are the texts' coordinates.
TWO = Embeddings(
    images=torch.eye(2),
    texts=torch.tensor([[[[0.8, 0.6], [0.6, 0.8]]], [[[0.0, 1.0], [1.0, 0.0]]]]),
    image_ids=torch.tensor([1, 2]),
    text_ids=torch.tensor([[[11, 12]], [[21, 22]]]),
    positive_count=1,
)


def build_batch(batch):
    images, texts = ImageFeatures(batch.images), TextFeatures(batch.texts.flatten(0, 2))
    return BatchFeatures(images, texts, *batch[2:]), compute_similarity(images, texts)


def compute_losses(batch, scale, settings):
    return StructureClipLoss(settings).compute_terms(*build_batch(batch), scale)


def test_the_papers_loss_worked_by_hand():
    actual = compute_losses(TWO, torch.tensor(10.0), PAPER)
    # Differences of 0.2 and 1.0 against a margin of 0.3; logits [[8, 0], [6, 10]].
    to_text = math.log(1 + math.exp(-8)) + math.log(1 + math.exp(-4))
    to_image = math.log(1 + math.exp(-2)) + math.log(1 + math.exp(-10))
    assert actual["hinge"] == pytest.approx(0.05)
    assert actual["contrastive"] == pytest.approx((to_text + to_image) / 4, rel=1e-5)
    assert actual["total"] == pytest.approx(0.05 + 0.0363647, rel=1e-5)


def test_accuracies_worked_by_hand():
    wrong_negative = TWO._replace(texts=torch.tensor([[[[0.8, 0.6], [0.9, 0.0]]], [[[0.7, 0.65], [1.0, 0.0]]]]))
    actual = {name: value.item() for name, value in compute_accuracies(*build_batch(wrong_negative)).items()}
    assert actual == {"beats_negatives": 50, "image_to_text": 100, "text_to_image": 50}


@pytest.mark.parametrize(
    "same", [{"image_ids": torch.tensor([1, 1])}, {"text_ids": torch.tensor([[[7, 0]], [[7, 0]]])}]
)
def test_captions_of_one_image_and_one_caption_on_two_images_are_not_negatives(same):
    assert compute_losses(TWO._replace(**same), torch.tensor(10.0), PAPER)["contrastive"] == 0


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 6))
def test_the_sigmoid_loss_and_its_gradients_equal_open_clips(seed, count):
    torch.manual_seed(seed)
    images, texts = (F.normalize(torch.randn(count, 4), dim=-1).requires_grad_() for _ in range(2))
    scale, bias = torch.tensor(11.0, requires_grad=True), torch.tensor(-4.0, requires_grad=True)
    ids = F.pad(torch.arange(1, count + 1), (0, 1))  # the last row is padding
    padded_images, padded_texts = (F.pad(tensor, (0, 0, 0, 1)) for tensor in (images, texts))
    batch = build_batch(Embeddings(padded_images, padded_texts[:, None, None], ids, ids[:, None, None], 1))
    actual = StructureClipLoss(PAPER).compute_terms(*batch, scale, bias)["total"]
    expected = SigLipLoss()(images, texts, scale, bias)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, [images, texts, scale, bias]) for x in (actual, expected)))


def test_the_sigmoid_loss_counts_hard_negatives_and_skips_false_ones():
    def compute_contrastive(batch, contrast_negatives):
        loss = StructureClipLoss(LossSettings(contrast_negatives=contrast_negatives))
        return loss.compute_terms(*build_batch(batch), torch.tensor(10.0), torch.tensor(-5.0))["contrastive"]

    def sum_softplus(*values):
        return sum(math.log(1 + math.exp(value)) for value in values)

    # The true pairs' logits are 3 and 5, the in-batch negatives' -5 and 1, and the hard negatives' 1, 3, 5 and -5.
    assert compute_contrastive(TWO, True) == pytest.approx(sum_softplus(-3, -5, -5, 1, 1, 3, 5, -5) / 2)
    same_image = TWO._replace(image_ids=torch.tensor([1, 1]))
    assert compute_contrastive(same_image, False) == pytest.approx(sum_softplus(-3, -5) / 2, rel=1e-5)


def compute_plain_loss(batch, scale, options):
    images = [i for i, image_id in enumerate(batch.image_ids) if image_id]
    slots = [tuple(index) for index in batch.text_ids.nonzero().tolist()]
    true = [index for index in slots if index[2] < batch.positive_count]
    facts = {(int(batch.image_ids[index[0]]), int(batch.text_ids[index])) for index in true}

    def get_similarity(image, index):
        return batch.images[image] @ batch.texts[index]

    def is_negative(image, index):
        return (int(batch.image_ids[image]), int(batch.text_ids[index])) not in facts

    contrastive, hinges = [], []
    for index in true:
        image, positive = index[0], get_similarity(index[0], index)
        texts = [
            get_similarity(image, p) for p in (slots if options.contrast_negatives else true) if is_negative(image, p)
        ]
        others = [get_similarity(other, index) for other in images if is_negative(other, index)]
        contrastive += [
            -F.log_softmax(scale * torch.stack([positive, *in_batch]), 0)[0] for in_batch in (texts, others)
        ]
        positive_ids = batch.text_ids[image, :, : batch.positive_count]
        negatives = [p for p in slots if p[:2] == index[:2] and p not in true and batch.text_ids[p] not in positive_ids]
        hinges += [F.relu(options.margin - positive + get_similarity(image, p)) for p in negatives]
    return sum(contrastive) / len(contrastive) + options.hinge_weight * sum(hinges) / max(1, len(hinges))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 10**6), st.booleans(), st.integers(1, 3))
def test_the_loss_and_its_gradients_equal_a_plain_loop(seed, contrast_negatives, positive_count):
    torch.manual_seed(seed)
    images, texts = (F.normalize(torch.randn(*shape, 4), dim=-1).requires_grad_() for shape in [(5,), (5, 2, 3)])
    image_ids, text_ids = torch.randint(1, 5, (5,)), torch.randint(0, 12, (5, 2, 3))
    image_ids[4], text_ids[4], text_ids[0, 0, 0] = 0, 0, 1
    batch, scale = Embeddings(images, texts, image_ids, text_ids, positive_count), torch.tensor(7.0, requires_grad=True)
    options = LossSettings(margin=0.2, hinge_weight=5, contrast_negatives=contrast_negatives)
    actual, expected = compute_losses(batch, scale, options)["total"], compute_plain_loss(batch, scale, options)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, [images, texts, scale]) for loss in (actual, expected)))
