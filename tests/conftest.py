"""Tiny real models and data, shared by all tests."""

import contextlib
import json
import shutil
import string

import pytest

TINY_CONFIG = {
    "embed_dim": 32,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "patch_size": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
}


def save_random_clip(directory, config):
    import open_clip
    import torch
    from safetensors.torch import save_file

    (directory / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    clip = open_clip.create_model(f"local-dir:{directory}")
    with torch.no_grad():
        for name, parameter in clip.named_parameters():
            if name.endswith("bias"):  # zeros would hide a bias that a fast path forgets
                parameter.normal_(std=0.02)
    save_file(clip.state_dict(), directory / "open_clip_model.safetensors")
    return f"local-dir:{directory}"


@pytest.fixture(scope="session")
def make_clip(tmp_path_factory):
    return lambda **changes: save_random_clip(tmp_path_factory.mktemp("clip"), {**TINY_CONFIG, **changes})


@pytest.fixture(scope="session")
def tiny_clip(make_clip):
    return make_clip()


@pytest.fixture(scope="session")
def make_transformers_model(tmp_path_factory):
    """Save a transformers model, with all parameters random and large enough to tell activations apart."""
    import torch

    def save(model_class, config, *processors):
        directory = tmp_path_factory.mktemp("transformers")
        torch.manual_seed(0)
        model = model_class(config)
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                parameter.add_(torch.randn_like(parameter), alpha=0.0 if "logit" in name else 0.2)
            if hasattr(model, "logit_bias"):
                model.logit_scale.fill_(4.76)  # as pretrained, above CLIP's bound
                model.logit_bias.fill_(-12.9)
        for part in (model, *processors):
            part.save_pretrained(directory)
        return str(directory)

    return save


@pytest.fixture(scope="session")
def tiny_tokenizer(tiny_bert):
    from transformers import PreTrainedTokenizerFast

    file = f"{tiny_bert}/tokenizer.json"
    return PreTrainedTokenizerFast(tokenizer_file=file, pad_token="[PAD]", model_input_names=["input_ids"])


@pytest.fixture(scope="session")
def transformers_siglip(make_transformers_model, tiny_tokenizer):
    from transformers import SiglipConfig, SiglipImageProcessorPil, SiglipModel, SiglipProcessor

    tower = {"hidden_size": 24, "intermediate_size": 52, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": len(tiny_tokenizer), "max_position_embeddings": 32, "bos_token_id": 0, "eos_token_id": 0}
    config = SiglipConfig(text_config=tower | text, vision_config=tower | {"image_size": 32, "patch_size": 8})
    processor = SiglipProcessor(SiglipImageProcessorPil(size={"height": 32, "width": 32}), tiny_tokenizer)
    return make_transformers_model(SiglipModel, config, processor)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    import torch
    from tokenizers import BertWordPieceTokenizer
    from transformers import BertConfig, BertModel

    directory = tmp_path_factory.mktemp("bert")
    words = "is red blue green yellow dress book horse astronaut ride circle square triangle above below left right"
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words.split(), *string.ascii_lowercase]
    tokens += [f"##{letter}" for letter in string.ascii_lowercase]
    BertWordPieceTokenizer({token: index for index, token in enumerate(tokens)}).save(str(directory / "tokenizer.json"))
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(tokens), hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16
    )
    BertModel(config).save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def tiny_overrides(tiny_clip, tiny_bert):
    return [
        f"clip={tiny_clip}",
        f"kee.words={tiny_bert}",
        "kee.width=64",
        "kee.layers=1",
        "prepare.images_per_shard=24",
        "batch.images=8",
        "batch.captions=3",
        "train.epochs=1",
        "train.validations=2",
        "train.average_steps=1",
        "train.learning_rate=1e-3",
        "train.held_out=0.1",
        "train.min_held_out=2",
        "runtime.precision=fp32",
        "runtime.language_model=null",
    ]


@pytest.fixture(scope="session")
def tiny_settings(tiny_overrides):
    from structclip.config.loading import load_settings

    return lambda *changes: load_settings("default", [*tiny_overrides, *changes])


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    from structclip.datasets.synthetic import generate_scenes
    from structclip.storage import StoragePath

    return str(generate_scenes(StoragePath.from_uri(tmp_path_factory.mktemp("scenes")), 60, seed=1))


@pytest.fixture(scope="session")
def write_shards_in_process():
    """The counterpart of the Ray Data stage."""
    from structclip.shards.writer import ShardWriter

    writers = {}

    def write_shards(sources, spec, settings, directory):
        key = (json.dumps(spec.input_spec), settings)
        if key not in writers:
            writers[key] = ShardWriter(spec, settings)
        return writers[key].write_all(sources, directory)

    return write_shards


@pytest.fixture(scope="session")
def prepare_in_process(tiny_overrides, write_shards_in_process):
    from structclip.config.loading import load_request
    from structclip.pipeline.prepare import get_prepare_guard, prepare
    from structclip.sources import open_source
    from structclip.storage import StoragePath

    def prepare_data(data, directory, *changes, **options):
        request = load_request("default", [*tiny_overrides, "prepare.random_swaps=true", *changes])
        sources = [open_source(StoragePath.from_uri(data))]
        directory = StoragePath.from_uri(directory)
        request = get_prepare_guard(directory).resolve_settings(request)
        return prepare(sources, request, directory, write_shards_in_process, **options)

    return prepare_data


@pytest.fixture(scope="session")
def prepared(prepare_in_process, scenes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("prepared")
    prepare_in_process(scenes, directory)
    return directory


@pytest.fixture(scope="session")
def load_splits(tiny_settings):
    from structclip.data.leakage import ImageHashes
    from structclip.data.splits import split_dataset
    from structclip.shards.manifest import PreparedDataset
    from structclip.storage import StoragePath

    def load(directory, *changes, benchmark_images=None):
        dataset = PreparedDataset.open(StoragePath.from_uri(directory))
        return split_dataset(dataset, tiny_settings(*changes).train, benchmark_images or ImageHashes())

    return load


@pytest.fixture(scope="session")
def splits(load_splits, prepared):
    return load_splits(prepared)


@pytest.fixture(scope="session")
def train_in_process():
    """Train without Ray, and return the final state."""
    from structclip.data.feature_cache import FeatureCache
    from structclip.data.leakage import ImageHashes
    from structclip.data.splits import split_dataset
    from structclip.shards.manifest import PreparedDataset
    from structclip.storage import StoragePath
    from structclip.training.job import TrainingJob, run_training_job

    def train(settings, prepared_directory, run_directory, **options):
        dataset, run = (
            PreparedDataset.open(StoragePath.from_uri(prepared_directory)),
            StoragePath.from_uri(run_directory),
        )
        splits = split_dataset(dataset, settings.train, ImageHashes())
        cache = FeatureCache(dataset.directory / "embeddings" / splits.content_hash)
        return run_training_job(
            TrainingJob(settings, dataset, splits, cache, run / "checkpoints", run / "model"), **options
        )

    return train


@pytest.fixture(scope="session")
def run_without_ray(tiny_overrides, write_shards_in_process, empty_mlflow_store):
    """Run a command of the CLI, with the work of Ray's workers done in this process."""
    from structclip.cli.main import main
    from structclip.training.job import run_training_job

    def run(command, output_directory, *arguments):
        output_directory.mkdir(exist_ok=True)
        if not (output_directory / "mlflow.db").exists():
            shutil.copy(empty_mlflow_store, output_directory / "mlflow.db")
        options = [argument for override in tiny_overrides for argument in ("--set", override)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("structclip.pipeline.run.write_shards", write_shards_in_process)
            patch.setattr("structclip.pipeline.session.Session.run_job", lambda _, job, *rest: run_training_job(job))
            main([command, "--out", str(output_directory), *options, *map(str, arguments)])

    return run


@pytest.fixture(scope="session")
def trained_run(tiny_settings, train_in_process, prepared, tmp_path_factory):
    """A run's directory and final state."""
    directory = tmp_path_factory.mktemp("trained")
    return directory, train_in_process(tiny_settings(), prepared, directory)


@pytest.fixture(scope="session")
def trained(trained_run):
    assert trained_run[1].best_step > 0
    return trained_run[0]


@pytest.fixture(scope="session")
def empty_mlflow_store(tmp_path_factory):
    """A database to copy: creating its tables takes seconds."""
    import mlflow

    file = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    with contextlib.chdir(file.parent):
        mlflow.MlflowClient(f"sqlite:///{file}").search_experiments()
    return file


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.delenv("RAY_ADDRESS", raising=False)
        yield
