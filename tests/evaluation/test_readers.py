"""Each benchmark in its published format, with expected scores derived for the color model."""

import json
import re

import pandas as pd
import pytest

from structclip.errors import StructclipError
from structclip.evaluation import open_benchmark
from structclip.evaluation.readers.aro import load_unscored_relations
from structclip.evaluation.registry import resolve_benchmark_name

RIGHT, WRONG, TIE = ("red then blue", "blue then red"), ("blue then red", "red then blue"), ("a red cat", "a red dog")


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def build_aro_rows(pair, count, **fields):
    """The box contains the red stripe of an image that is mostly blue, so a score without the crop is reversed."""
    box = {"bbox_x": 8, "bbox_y": 0, "bbox_w": 8, "bbox_h": 8}
    return [{"image_path": "1.jpg", **box, "true_caption": pair[0], "false_caption": pair[1], **fields}] * count


@pytest.fixture
def aro(tmp_path, write_image):
    write_image(tmp_path / "images/1.jpg", "blue", "red", "blue")
    return tmp_path


def test_vg_relation_is_a_macro_mean_without_the_unscored_relations(aro, score_data):
    rows = build_aro_rows(RIGHT, 3, relation_name="on") + build_aro_rows(TIE, 1, relation_name="on")
    rows += build_aro_rows(WRONG, 1, relation_name="wearing") + build_aro_rows(RIGHT, 5, relation_name="next to")
    write_json(aro / "visual_genome_relation.json", rows)
    result = score_data("aro-relation", aro)
    assert result["splits"] == {"on": 75, "wearing": 0}
    assert (result["score"], result["items"]) == (37.5, 5)
    assert (result["plain_mean"]["score"], result["plain_mean"]["items"]) == (80, 10)


def test_aro_excludes_157_relations():
    unscored = load_unscored_relations()
    assert len(unscored) == 157
    assert {"adjusting", "around", "on the other side of"} <= unscored
    assert not {"on", "to the left of", "riding"} & unscored


def test_vg_attribution_counts_an_ordered_pair_from_25_items(aro, score_data):
    rows = build_aro_rows(RIGHT, 20, attributes=["red", "blue"]) + build_aro_rows(WRONG, 5, attributes=["red", "blue"])
    rows += build_aro_rows(WRONG, 24, attributes=["blue", "red"]) + build_aro_rows(
        RIGHT, 51, attributes=["open", "white"]
    )
    write_json(aro / "visual_genome_attribution.json", rows)
    result = score_data("VG_Attribution", aro / "visual_genome_attribution.json")
    assert result["splits"] == {"open_white": 100, "red_blue": 80}
    assert (result["score"], result["items"], result["plain_mean"]["score"]) == (90, 76, 71)

    write_json(aro / "visual_genome_attribution.json", rows[1:49])
    result = score_data("aro-attribution", aro)
    assert (result["score"], result["items"]) == (pytest.approx(100 * 19 / 48), 48)
    assert re.search("at least 25 items.*per-item mean", result["warning"])


def test_vg_relation_reports_left_and_right_separately_and_warns_of_small_relations(aro, score_data):
    rows = build_aro_rows(RIGHT, 6, relation_name="to the left of") + build_aro_rows(RIGHT, 9, relation_name="near")
    rows += build_aro_rows(WRONG, 6, relation_name="to the right of") + build_aro_rows(RIGHT, 9, relation_name="on")
    write_json(aro / "visual_genome_relation.json", rows)
    assert score_data("aro-relation", aro)["warning"] is None

    write_json(aro / "visual_genome_relation.json", rows + build_aro_rows(WRONG, 1, relation_name="riding"))
    result = score_data("aro-relation", aro)
    assert (result["left_right"]["score"], result["left_right"]["items"]) == (50, 12)
    assert (result["other_relations"]["score"], result["other_relations"]["items"]) == (90, 10)
    assert result["warning"].startswith("1 of the 4 scored relations")


@pytest.mark.parametrize(("box", "message"), [({"bbox_x": 500}, "outside the image"), ({"bbox_w": 0}, r"0\.bbox_w")])
def test_an_invalid_box_is_an_error(aro, score_data, box, message):
    write_json(aro / "visual_genome_relation.json", build_aro_rows(RIGHT, 1, relation_name="on", **box))
    with pytest.raises(StructclipError, match=message):
        score_data("aro-relation", aro)


@pytest.fixture
def sugarcrepe(tmp_path, write_image):
    def build_row(image, caption, negative):
        return {"filename": f"{image}.jpg", "caption": caption, "negative_caption": negative}

    for color in ("red", "blue"):
        write_image(tmp_path / f"val2017/{color}.jpg", color)
    swaps = [
        build_row("red", *RIGHT),
        build_row("blue", *RIGHT),
        build_row("blue", *WRONG),
        build_row("red", " a red cat\n", "a red cat"),
    ]
    write_json(tmp_path / "data/swap_att.json", dict(zip(("0", "1", "3", "7"), swaps, strict=True)))
    write_json(tmp_path / "data/add_obj.json", {"0": build_row("red", "a red cat", "a red cat and a green hat")})
    paraphrases = ["red then green", "red then green", "green then blue"]
    rows = [
        build_row("red", "red", "blue"),
        build_row("red", "red", "red red blue"),
        build_row("red", "red", "blue then red"),
    ]
    plus = [{"id": 0, "caption2": other, **row} for row, other in zip(rows, paraphrases, strict=True)]
    write_json(tmp_path / "plus/swap_obj.json", plus)
    return tmp_path


@pytest.mark.parametrize("directory", [".", "data"])
def test_sugarcrepe_is_the_mean_of_its_splits_and_a_tie_is_wrong(sugarcrepe, score_data, directory):
    result = score_data("sugarcrepe", sugarcrepe / directory)
    assert result["splits"] == {"add_obj": 100, "swap_att": 50}
    assert (result["score"], result["items"], result["plain_mean"]["score"]) == (75, 5, 60)
    assert "only 2 of the 7" in result["rule"]
    assert not result["subset"]


def test_blind_controls(sugarcrepe, score_data):
    controls = score_data("sugarcrepe", sugarcrepe)["controls"]
    assert controls["shorter_caption"]["splits"] == {"add_obj": 100, "swap_att": 50}
    assert controls["chance"]["score"] == 50
    # With the two images exchanged, only the second swap is right.
    assert controls["shuffled_images"]["m"]["splits"]["swap_att"] == 25


@pytest.mark.parametrize("directory", [".", "plus"])
def test_sugarcrepe_plus_needs_both_captions_to_win(sugarcrepe, score_data, directory):
    result = score_data("SugarCrepe++", sugarcrepe / directory)
    assert result["score"] == pytest.approx(100 / 3)
    assert result["text_only"]["score"] == pytest.approx(100 / 3)
    assert result["controls"]["chance"]["score"] == pytest.approx(100 / 3)
    assert result["controls"]["shorter_caption"]["score"] == pytest.approx(100 * (0 + 1 / 2 + 1 / 2) / 3)


def test_a_missing_image_is_an_error_unless_the_subset_is_allowed(sugarcrepe, score_data):
    (sugarcrepe / "val2017/blue.jpg").unlink()
    with pytest.raises(StructclipError, match=r"1 of 2 images are missing.*blue\.jpg.*--allow-missing"):
        score_data("sugarcrepe", sugarcrepe)
    result = score_data("sugarcrepe", sugarcrepe, allow_missing=True)
    assert (result["subset"], result["missing"], result["items"]) == (True, 1, 3)


def test_images_option_names_another_directory(sugarcrepe, score_data):
    (sugarcrepe / "val2017").rename(sugarcrepe / "other_images")
    with pytest.raises(StructclipError, match="--images"):
        score_data("sugarcrepe", sugarcrepe)
    assert score_data("sugarcrepe", sugarcrepe, images=str(sugarcrepe / "other_images"))["score"] == 75


def test_a_broken_image_is_named(sugarcrepe, score_data):
    (sugarcrepe / "val2017/red.jpg").write_text("not found")
    benchmark = open_benchmark("sugarcrepe", str(sugarcrepe))
    with pytest.raises(StructclipError, match=r"red\.jpg: not an image"):
        benchmark.images[0].load()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "Invalid JSON"),
        ("{}", "no items"),
        ("[]", "format of SugarCrepe"),
        ('{"4": {"filename": "red.jpg", "caption": "red"}}', r"4\.negative_caption: Field required"),
        ('{"4": {"filename": "red.jpg", "caption": " ", "negative_caption": "a"}}', r"4\.caption"),
    ],
)
def test_a_bad_annotation_file_is_named(sugarcrepe, content, message):
    (sugarcrepe / "data/add_obj.json").write_text(content)
    with pytest.raises(StructclipError, match=rf"add_obj\.json.*{message}"):
        open_benchmark("sugarcrepe", str(sugarcrepe))


def test_winoground(tmp_path, write_image, score_data):
    items = [
        (["red"], ["blue"], "red then blue", "blue then red"),  # right both ways
        (["red"], ["blue"], "blue then red", "red then blue"),  # wrong both ways
        (["red"], ["red", "red", "red", "red", "blue"], "red", "blue then red"),  # both images prefer caption 0
        (["red", "green", "green"], ["red"] * 3 + ["blue"] * 2, "red", "red then blue"),  # both captions prefer image 1
        (["red"], ["red"], "red", "red then blue"),  # the images tie
        (["red"], ["red", "red", "red", "red", "blue"], "red", "blue"),  # like the third
    ]
    lines = []
    for n, (*stripes, first, second) in enumerate(items):
        for k in (0, 1):
            write_image(tmp_path / f"data/images/ex_{n}_img_{k}.png", *stripes[k])
        stems = {"image_0": f"ex_{n}_img_0", "image_1": f"ex_{n}_img_1"}
        lines.append(json.dumps({"id": n, "caption_0": first, "caption_1": second, **stems, "tag": "Noun"}) + "\n")
    (tmp_path / "data/examples.jsonl").write_text("".join(lines))
    result = score_data("winoground", tmp_path)
    assert result["splits"] == pytest.approx({"text": 200 / 6, "image": 300 / 6, "group": 100 / 6})
    assert (result["score"], result["items"]) == (result["splits"]["group"], 6)
    assert result["controls"]["chance"]["splits"] == pytest.approx({"text": 25, "image": 25, "group": 100 / 6})

    (tmp_path / "data/images/ex_1_img_1.png").unlink()
    assert score_data("winoground", tmp_path, allow_missing=True)["score"] == 20


@pytest.fixture
def karpathy(tmp_path, write_image):
    """Its training image is absent, as when only val2014 was fetched."""
    captions = {
        ("red", "test"): ["red", "green then blue"],
        ("green", "test"): ["blue then green", "red then green"],
        ("blue", "test"): ["blue"],
        ("other", "val"): ["red"],
        ("absent", "restval"): ["red"],
    }
    images = [
        {"filepath": "val2014", "filename": f"{name}.jpg", "split": split, "sentences": [{"raw": t} for t in texts]}
        for (name, split), texts in captions.items()
    ]
    write_json(tmp_path / "dataset_coco.json", {"dataset": "coco", "images": images})
    for name, color in {"red": "red", "green": "green", "blue": "blue", "other": "red"}.items():
        write_image(tmp_path / f"val2014/{name}.jpg", color)
    return tmp_path / "dataset_coco.json"


def test_retrieval_on_karpathys_test_split(karpathy, score_data):
    result = score_data("retrieval", karpathy)
    recalls = {f"{direction}_r{k}": 100 for direction in ("image_to_text", "text_to_image") for k in (1, 5, 10)}
    recalls |= {"image_to_text_r1": 200 / 3, "text_to_image_r1": 40}
    assert result["splits"] == pytest.approx(recalls)
    assert result["score"] == pytest.approx(sum(recalls.values()) / 6)
    assert (result["images"], result["items"], result["subset"]) == (3, 5, False)
    chance = result["controls"]["chance"]["splits"]
    assert (chance["image_to_text_r1"], chance["text_to_image_r1"]) == pytest.approx((100 / 3, 100 / 3))


def test_retrieval_counts_an_identical_caption_of_another_image_as_right(tmp_path, write_image, score_data):
    rows = [(f"{color}{index}.png", color) for color in ("red", "green", "blue") for index in range(12)]
    for name, color in rows:
        write_image(tmp_path / name, color)
    (tmp_path / "catalog.csv").write_text(
        "image,caption\n" + "".join(f"{name},a {color} cup\n" for name, color in rows)
    )
    result = score_data("retrieval", tmp_path / "catalog.csv")
    assert (result["score"], result["items"]) == (100, 36)
    assert result["controls"]["chance"]["splits"]["text_to_image_r1"] == pytest.approx(100 / 3)


def test_retrieval_misses_only_the_images_of_its_own_split(karpathy, score_data):
    with pytest.raises(StructclipError, match=r"absent\.jpg: image not found"):
        score_data("retrieval", karpathy, split="all")
    assert score_data("retrieval", karpathy, split="all", allow_missing=True)["images"] == 4
    (karpathy.parent / "val2014/blue.jpg").unlink()
    with pytest.raises(StructclipError, match=r"blue\.jpg: image not found"):
        score_data("retrieval", karpathy)
    assert score_data("retrieval", karpathy, allow_missing=True)["missing"] == 1


def test_retrieval_never_falls_back_on_another_split(karpathy, score_data):
    for color in ("red", "green", "blue"):
        (karpathy.parent / f"val2014/{color}.jpg").unlink()
    with pytest.raises(StructclipError, match="no usable image in its test split"):
        score_data("retrieval", karpathy, allow_missing=True)


@pytest.mark.parametrize(("files", "expected_split"), [(["train", "test", "val"], "test"), (["val", "train"], "val")])
def test_retrieval_takes_the_most_held_out_file(tmp_path, write_image, files, expected_split):
    for split in files:
        (tmp_path / f"{split}.csv").write_text(f"image,caption\n{split}1.png,red\n{split}2.png,blue\n")
        write_image(tmp_path / f"{split}1.png", "red")
        write_image(tmp_path / f"{split}2.png", "blue")
    benchmark = open_benchmark("retrieval", str(tmp_path))
    assert [region.name for region in benchmark.images] == [f"{expected_split}1.png", f"{expected_split}2.png"]
    assert f"the {expected_split} split" in benchmark.description


def test_swaps_come_from_the_users_captions(tmp_path, write_image, score_data):
    write_image(tmp_path / "1.png", "red")
    write_image(tmp_path / "2.png", "green")
    file = tmp_path / "captions.csv"
    file.write_text("image,caption\n1.png,A red dress and a blue book\n2.png,An astronaut is riding a horse\n")
    assert {"A blue dress and a red book", "A horse is riding an astronaut"} < set(
        open_benchmark("swaps", str(file)).texts
    )
    assert score_data("swaps", file)["splits"] == {"swap_attribute": 100, "swap_relation": 0}

    file.write_text(file.read_text() + "1.png,A red hat and a blue cup\n1.png,A red car and a green door\n")
    assert score_data("swaps", file)["score"] == 75  # The mean over items; the mean over the two kinds is 50.

    file.write_text("image,caption\n1.png,A dress\n")
    with pytest.raises(StructclipError, match="no caption allows a swap"):
        open_benchmark("swaps", str(file))


def test_classification(tmp_path, write_image, score_data):
    for path, color in {
        "red_fox/1": "red",
        "red_fox/2": "blue",
        "blue_jay/1": "blue",
        "green_tea/x/1": "green",
    }.items():
        write_image(tmp_path / f"classes/{path}.JPEG", color)
    assert open_benchmark("imagenet", str(tmp_path / "classes")).texts[0] == "a photo of a blue jay."
    result = score_data("classification", tmp_path / "classes")
    assert (result["splits"], result["score"], result["items"]) == ({"top1": 75, "top5": 100}, 75, 4)
    assert result["controls"]["chance"]["score"] == pytest.approx(100 / 3)
    # The prefix hides every color word, so the classes tie and every image gets the first class.
    assert score_data("classification", tmp_path / "classes", templates=["x{}"])["score"] == 25


def test_wordnet_directories_get_imagenets_names(tmp_path, write_image):
    for directory in ("n01443537", "n15075141"):
        write_image(tmp_path / directory / "1.JPEG", "red")
    assert open_benchmark("imagenet", str(tmp_path), templates=["{}"]).texts == ["goldfish", "toilet paper"]
    write_image(tmp_path / "n00000001/1.JPEG", "red")
    with pytest.raises(StructclipError, match="n00000001 is not a class"):
        open_benchmark("imagenet", str(tmp_path))


def test_split_directories_are_rejected_as_classes(tmp_path, write_image):
    for directory in ("train", "val"):
        write_image(tmp_path / directory / "cat/1.png", "red")
    with pytest.raises(StructclipError, match="contains splits, not classes"):
        open_benchmark("classification", str(tmp_path))


def test_names_and_options_are_checked(tmp_path):
    assert [resolve_benchmark_name(name) for name in ("SugarCrepe_pp", "VG-Relation")] == [
        "sugarcrepe++",
        "aro-relation",
    ]
    with pytest.raises(StructclipError, match="choose from sugarcrepe, "):
        resolve_benchmark_name("aro")
    with pytest.raises(StructclipError, match="no splits"):
        open_benchmark("sugarcrepe", str(tmp_path), split="val")
    with pytest.raises(StructclipError, match="no prompts"):
        open_benchmark("retrieval", str(tmp_path), templates=["{}"])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_unusable_training_rows_do_not_affect_the_test_split(tmp_path, write_image, suffix):
    table = pd.DataFrame(
        [
            ("red.png", "red", "test"),
            ("blue.png", "blue", "test"),
            ("gone.png", "green", "train"),
            ("", "green", "train"),
            ("red.png", "", "train"),
        ],
        columns=["image", "caption", "split"],
    )
    file = tmp_path / f"captions.{suffix}"
    getattr(table, f"to_{suffix}")(file, index=False)
    for color in ("red", "blue"):
        write_image(tmp_path / f"{color}.png", color)
    assert open_benchmark("retrieval", str(file)).missing_count == 0
    assert open_benchmark("retrieval", str(file), allow_missing=True, split="all").missing_count == 3
