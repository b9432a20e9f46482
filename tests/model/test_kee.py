import pytest
import torch

from structclip.backbones.devices import to_device
from structclip.inference.loading import build_model

RIDING = [("astronaut", "ride", "horse")]
COLOURS = [("dress", "is", "red"), ("book", "is", "blue")]


@pytest.fixture
def encoder(tiny_settings):
    def build(*changes):
        model = build_model(tiny_settings("kee.output=normalised", *changes))
        network = model.network
        return lambda *graphs: network.kee(
            to_device(model.text_packer.triples(graphs), network.device), network.backbone.run_blocks
        )

    return build


def test_both_swaps_change_the_encoding(encoder):
    riding, ridden, colours, swapped = encoder()(
        RIDING, [("horse", "ride", "astronaut")], COLOURS, [("dress", "is", "blue"), ("book", "is", "red")]
    )
    assert (riding - ridden).norm() > 0.1
    assert (colours - swapped).norm() > 0.01


@pytest.mark.parametrize(("triple", "has_direction"), [("translation", True), ("concatenation", True), ("sum", False)])
def test_only_the_plain_sum_loses_a_relations_direction(encoder, triple, has_direction):
    riding, ridden = encoder(f"kee.triple={triple}")(RIDING, [("horse", "ride", "astronaut")])
    assert ((riding - ridden).norm() > 1e-3) == has_direction


def test_padding_neighbours_and_order_change_nothing(encoder):
    encode = encoder()
    among_others = encode(*[RIDING * 5] * 6, [], COLOURS[::-1], RIDING * 12)[7]
    torch.testing.assert_close(among_others, encode(COLOURS)[0])


def test_a_caption_with_no_triple_adds_nothing_and_keeps_gradients_finite(tiny_settings):
    model = build_model(tiny_settings("kee.output=normalised"))
    network = model.network
    encoded = network.kee(to_device(model.text_packer.triples([[], []]), network.device), network.backbone.run_blocks)
    encoded.sum().backward()
    assert not encoded.any()
    assert all(parameter.grad.isfinite().all() for parameter in network.kee.parameters())


def test_triples_past_the_limit_are_left_out(encoder):
    truncated, short = encoder("kee.max_triples=2")(COLOURS + RIDING, COLOURS)
    torch.testing.assert_close(truncated, short)
