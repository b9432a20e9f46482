"""The path by which models are downloaded, against the real hub."""

import os
import subprocess
import sys

import pytest

# An idle connection is closed after five seconds, and opening the next one is what broke with httpcore2 2.19.
PROGRAM = """
import time
from structclip.backbones.spec import BackboneSpec
from structclip.evaluation.language_model import _compute_fingerprint

_compute_fingerprint("distilbert/distilgpt2")
time.sleep(6)
print(BackboneSpec.from_name("hf-hub:timm/vit_base_patch32_clip_224.openai").model_config["embed_dim"])
"""


@pytest.mark.slow
def test_a_model_file_downloads_into_an_empty_cache_after_idle_time(tmp_path):
    environment = {**os.environ, "HF_HUB_CACHE": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True) == "512\n"
    assert list(tmp_path.glob("models--timm--*/snapshots/*/open_clip_config.json"))
