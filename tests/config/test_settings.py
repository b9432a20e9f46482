import dataclasses
import re
from pathlib import Path

import pytest

from structclip.config.grids import load_grid
from structclip.config.loading import DRAWABLE_KINDS, flatten_settings, list_recipes, load_request, load_settings
from structclip.config.settings import Settings
from structclip.errors import StructclipError
from structclip.negatives import NEGATIVE_KINDS


def test_the_default_recipe_is_the_default_values_and_all_others_differ():
    recipes = {name: load_settings(name) for name in list_recipes()}
    assert recipes["default"] == Settings()
    assert len({repr(settings) for settings in recipes.values()}) == len(recipes)


def test_the_paper_recipes_hold_the_papers_values():
    base, large = load_settings("paper"), load_settings("paper-large")
    assert (base.kee.weight, base.kee.layers, base.kee.max_triples, base.kee.triple) == (0.2, 6, 6, "translation")
    assert (base.loss.margin, base.loss.hinge_weight, base.loss.contrast_negatives) == (0.1, 5, False)
    assert (base.batch.images, base.train.learning_rate, base.train.epochs, base.train.lock_image) == (
        64,
        5e-6,
        10,
        False,
    )
    assert large.clip == "ViT-L-14-quickgelu:openai"
    assert dataclasses.replace(large, clip=base.clip, runtime=base.runtime) == base


def test_a_yaml_file_builds_on_a_recipe_and_overrides_come_last(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_bytes(b"\xef\xbb\xbfbase: paper\r\ntrain: {epochs: 2, learning_rate: 1e-6}\r\nbatch: {kinds: {own: 1}}")
    settings = load_settings(str(file), ["train.epochs=3", "batch.kinds.add_object=2"])
    assert (settings.train.epochs, settings.train.learning_rate, settings.kee.layers) == (3, 1e-6, 6)
    assert settings.batch.kinds == {"own": 1, "add_object": 2}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "train.epoch: no such setting"),
        ("train.epochs=0", "train.epochs: .* greater than or equal to 1"),
        ("train.learning_rate=.nan", "train.learning_rate"),
        ("kee.triple=minus", "kee.triple: .*translation"),
        ("batch.kinds.swap=1", "swap_relation"),
        ("train=3", "train"),
        ("train.epochs", "KEY=VALUE"),
        ("lora.text_rank=-1", "lora.text_rank"),
        ("clip=[", "not valid YAML"),
    ],
)
def test_a_wrong_setting_is_named(override, message):
    with pytest.raises(StructclipError, match=message):
        load_settings("default", [override])


def test_an_adapter_unlocks_its_tower_unless_the_user_locked_it():
    assert not load_settings("default", ["lora.image_rank=4"]).train.lock_image
    assert load_settings("default", ["lora.text_rank=4"]).train.lock_image
    with pytest.raises(StructclipError, match=r"needs train\.lock_image=false"):
        load_settings("default", ["lora.image_rank=4", "train.lock_image=true"])


def test_only_the_address_of_the_starting_model_has_its_credentials():
    uri = "s3://KEY:hun/ter2@bucket/run?endpoint_override=127.0.0.1:9"
    request = load_request("default", [f"clip={uri}"]).with_values({"train.seed": 1})
    assert (request.settings.clip, request.clip_address) == ("s3://bucket/run", uri) and "ter2" not in repr(request)
    assert request.with_values({"clip": "openai"}).clip_address == "openai"
    with pytest.raises(StructclipError, match="not valid YAML") as error:
        load_request("default", ["clip=[s3://KEY:hunter2@b"])
    assert "hun" not in str(error.value)


def test_the_papers_grid_has_twelve_distinct_runs():
    variants = load_grid("paper", "paper", ["train.max_steps=5"])
    assert len({repr(variant.request.settings) for variant in variants}) == 12
    assert {variant.request.settings.train.max_steps for variant in variants} == {5}


def test_a_variant_may_start_from_another_recipe(tmp_path):
    (tmp_path / "grid.yaml").write_text("recipes: {NegCLIP: {recipe: negclip, train.epochs: 2}, same: {}}")
    other, same = load_grid(str(tmp_path / "grid.yaml"), "paper", ["train.seed=1"])
    assert other.request.settings == load_settings("negclip", ["train.seed=1", "train.epochs=2"])
    assert same.request.settings == load_settings("paper", ["train.seed=1"])


def test_a_base_file_is_found_beside_the_recipe_that_names_it(tmp_path):
    (tmp_path / "base.yaml").write_text("train: {epochs: 7}")
    (tmp_path / "mine.yaml").write_text("base: base.yaml")
    assert load_settings(str(tmp_path / "mine.yaml")).train.epochs == 7


@pytest.mark.parametrize("key", ["train.held_out: 0.2", "train.min_held_out: 500", "prepare.seed: 1"])
def test_a_grid_cannot_change_the_shards_or_the_test_split(tmp_path, key):
    (tmp_path / "grid.yaml").write_text(f"study: {{variant: {{{key}}}}}")
    with pytest.raises(StructclipError, match="a grid shares its"):
        load_grid(str(tmp_path / "grid.yaml"), "default", [])


def test_every_kind_of_negative_can_be_drawn():
    assert {*NEGATIVE_KINDS, "own"} == set(DRAWABLE_KINDS)


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert set(flatten_settings(Settings())) == set(re.findall(r"^\| `(clip|\w+\.\w+)` \|", manual, re.MULTILINE))


@pytest.mark.parametrize(
    ("recipe", "step_count", "expected"), [("default", 30, 0.3), ("default", 425, 0.6), ("paper", 30, 1.0)]
)
def test_a_short_run_keeps_more_of_the_starting_weights(recipe, step_count, expected):
    from structclip.training.weight_averaging import compute_trained_fraction

    assert compute_trained_fraction(load_settings(recipe).train, step_count) == pytest.approx(expected)


def test_a_sampled_custom_kind_of_negative_is_also_prepared():
    settings = load_settings("default", ["batch.kinds.shop.negatives:ReplaceBrand=2"])
    assert settings.prepare.custom_negatives == ["shop.negatives:ReplaceBrand"]
    with pytest.raises(StructclipError, match="takes a list of module:Class"):
        load_settings("default", ["prepare.custom_negatives=[ReplaceBrand]"])
