"""A causal language model that scores many short texts.

transformers runs the layers. This module packs the input, so that each shared prefix is computed once, and computes the
output projection in blocks. With DistilGPT2 on SugarCrepe's captions (CPU, fp32), that is 1.5 times as fast as the
model's own `forward` on unpadded batches.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import trange
from transformers.pytorch_utils import Conv1D
from transformers.utils import cached_file

from structclip.backbones.blocks import linear
from structclip.backbones.devices import get_default_device
from structclip.backbones.precision import resolve_precision
from structclip.errors import StructclipError
from structclip.inputs.prefix_packing import PackedSequences, build_ancestor_mask, pack_prefixes

# Prefix packing needs positions that depend only on `position_ids`, and logits that come from one matrix.
ARCHITECTURES = ("gpt2", "gpt_neox", "llama", "qwen2", "qwen3")
MAX_TOKENS = 128
_BATCH_SIZE, _ROW_WIDTH, _VOCABULARY_BLOCK_SIZE = 192, 112, 512


class LanguageModel:
    """A Hugging Face model by name or directory. Only `score_texts` loads its weights."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.device = get_default_device().type
        has_bf16 = resolve_precision("auto", torch.device(self.device)) == "bf16"
        self.dtype = torch.bfloat16 if has_bf16 else torch.float32
        try:
            directory = Path(str(cached_file(name, "config.json"))).parent
        except OSError as error:
            raise self._build_load_error(error) from error
        # A hub model's directory is named after its commit. A local directory can change, so its files are listed.
        files = sorted(directory.iterdir()) if Path(name).is_dir() else []
        file_stats = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        self.fingerprint = ascii((directory.resolve(), file_stats, self.dtype))

    @torch.inference_mode()
    def score_texts(self, texts: Sequence[str]) -> list[float]:
        """Return the mean log probability of each text's first MAX_TOKENS tokens, given the start token."""
        tokenizer, model = self._load_tokenizer_and_model()
        start_token = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        max_length = min(MAX_TOKENS, model.config.max_position_embeddings)
        encoded = tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True)["input_ids"]
        sequences = [(start_token, *(tokens[:max_length] or [start_token])) for tokens in encoded]

        # GPT-2's logits share an offset near -100, where bf16's resolution is 0.5. Softmax is shift-invariant.
        head = model.get_output_embeddings().weight
        mean_embedding = head.mean(dim=0)
        head = torch.cat([(rows - mean_embedding).to(self.dtype) for rows in head.split(_VOCABULARY_BLOCK_SIZE)])
        for name, module in list(model.base_model.named_modules()):
            if isinstance(module, nn.Linear | Conv1D):
                model.base_model.set_submodule(name, _CastLinear(module, self.dtype))

        distinct_sequences = sorted(set(sequences))
        means: dict[tuple[int, ...], float] = {}
        for start in trange(0, len(distinct_sequences), _BATCH_SIZE, desc="language model", leave=False, disable=None):
            batch = distinct_sequences[start : start + _BATCH_SIZE]
            totals = self._sum_log_probs(model.base_model, head, batch).tolist()
            means |= {sequence: total / (len(sequence) - 1) for sequence, total in zip(batch, totals, strict=True)}
        return [means[sequence] for sequence in sequences]

    def _sum_log_probs(self, base_model: Any, head: Tensor, sequences: Sequence[tuple[int, ...]]) -> Tensor:
        """Return the total log probability of each token sequence, [sequences]."""
        # The last token is only a target, so it is not an input.
        packed = pack_prefixes([sequence[:-1] for sequence in sequences], _ROW_WIDTH)
        tensors = (torch.from_numpy(array).to(self.device) for array in packed)
        tokens, positions, subtree_ends, last_indices = PackedSequences(*tensors)
        columns = torch.arange(tokens.shape[1], device=self.device)
        attention_mask = build_ancestor_mask(subtree_ends, columns)
        with torch.autocast(self.device, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            output = base_model(tokens, attention_mask=attention_mask, position_ids=positions, use_cache=False)
        states = output.last_hidden_state.flatten(0, 1).to(self.dtype)
        # One block of the vocabulary at a time, so that the logits stay in the CPU cache.
        block_sums = [_logsumexp_in_place(linear(states, rows, None)) for rows in head.split(_VOCABULARY_BLOCK_SIZE)]
        normalizers = torch.stack(block_sums).logsumexp(dim=0)

        def compute_log_probs(targets: Tensor, state_indices: Tensor) -> Tensor:
            return (states[state_indices].float() * head[targets].float()).sum(dim=-1) - normalizers[state_indices]

        ancestors = attention_mask[:, 0] & (columns < columns[:, None])
        row_starts = len(columns) * torch.arange(len(tokens), device=self.device)[:, None]
        parents = (ancestors * columns).amax(dim=-1) + row_starts
        token_log_probs = torch.where(ancestors.any(dim=-1), compute_log_probs(tokens, parents), 0)
        prefix_log_probs = (attention_mask[:, 0] * token_log_probs[:, None, :]).sum(dim=-1).flatten()
        last_tokens = torch.tensor([sequence[-1] for sequence in sequences], device=self.device)
        return prefix_log_probs[last_indices] + compute_log_probs(last_tokens, last_indices)

    def _load_tokenizer_and_model(self) -> tuple[Any, Any]:
        from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()

        try:
            config = AutoConfig.from_pretrained(self.name, trust_remote_code=False)
            if config.model_type not in ARCHITECTURES:
                raise ValueError(f"its model_type is {config.model_type}, not one of {', '.join(ARCHITECTURES)}")
            if getattr(config, "activation_function", None) == "gelu_new":
                # The same function as one kernel. Exact GELU is faster, and differs by less than bf16's resolution.
                config.activation_function = "gelu" if self.dtype == torch.bfloat16 else "gelu_pytorch_tanh"
            model = AutoModelForCausalLM.from_pretrained(
                self.name, config=config, dtype=torch.float32, use_safetensors=True, attn_implementation="sdpa"
            )
            return AutoTokenizer.from_pretrained(self.name, trust_remote_code=False), model.to(self.device)
        except (OSError, ValueError) as error:
            raise self._build_load_error(error) from error

    def _build_load_error(self, error: Exception) -> StructclipError:
        reason = str(error).partition("\n")[0].rstrip(".")
        return StructclipError(f"cannot load the language model {self.name}: {reason}; give another name, or none")


class _CastLinear(nn.Module):
    """A linear layer whose weights are cast to `dtype` once, and that uses the backbone's `linear` kernel."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = (layer.weight.T if isinstance(layer, Conv1D) else layer.weight).to(dtype).contiguous()
        self.bias = None if layer.bias is None else layer.bias.to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return linear(x.to(self.weight.dtype), self.weight, self.bias)


def _logsumexp_in_place(logits: Tensor) -> Tensor:
    """Return logsumexp over axis 1, overwriting `logits` to avoid the copy that `torch.logsumexp` makes."""
    logits = logits.float()
    row_max = logits.amax(dim=1, keepdim=True)
    return logits.sub_(row_max).exp_().sum(dim=1).log_() + row_max[:, 0]
