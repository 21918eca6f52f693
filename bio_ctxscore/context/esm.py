"""ESM-2's view of each residue. This is the only module that needs the extra [esm]."""

import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features

from bio_ctxscore.alphabet import LETTERS, Floats, Integers, encode
from bio_ctxscore.context.torch_threads import apply_thread_limit, unlimited_threads
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.progress import is_watched, progress
from bio_ctxscore.kernels import transformer

ESM2_PREFIX = "esm2:"  # Of an encoder's name, before the hub name or folder.
WINDOW = 1022  # The most residues that ESM-2 was trained on.
_OVERLAP = 256
_FEW_THREADS = 2
_START, _PADDING, _END = 0, 1, 2
_VOCABULARY = "LAGVSERTIDPKQNFYMHWCXBUZO"  # From token 4 on.
_TOKENS = np.array([4 + _VOCABULARY.index(letter if letter in _VOCABULARY else "X") for letter in LETTERS])
_UNMASKED_SCALE = 0.88  # Makes up for the tokens that were masked in training.
_BATCH_TOKENS = {"cpu": 800, "cuda": 32_000, "mps": 8_000}
# Heads suit the very weights that they were trained on.
REVISIONS = {
    "facebook/esm2_t6_8m_ur50d": "c731040fcd8d73dceaa04b0a8e6329b345b0f5df",
    "facebook/esm2_t12_35m_ur50d": "6fbf070e65b0b7291e7bbcd451118c216cff79d8",
    "facebook/esm2_t30_150m_ur50d": "a695f6045e2e32885fa60af20c13cb35398ce30c",
    "facebook/esm2_t33_650m_ur50d": "08e4846e537177426273712802403f7ba8261b6c",
}


def _libraries() -> tuple[Any, Any]:
    try:
        import torch
        import transformers
    except ImportError as error:
        raise SettingError('ESM-2 needs torch and transformers: in a clone, run pip install ".[esm]"') from error
    return torch, transformers


def _check_device(device: str) -> None:
    torch = _libraries()[0]
    try:
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # Each of torch's backends has its own.
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise SettingError(f"torch cannot use the device {device!r} here ({reason}); use device='cpu'") from error


def window_starts(length: int) -> list[int]:
    count = 1 if length <= WINDOW else -(-(length - _OVERLAP) // (WINDOW - _OVERLAP))
    return np.linspace(0, max(length - WINDOW, 0), count).astype(int).tolist()


def _batches(lengths: Sequence[int], tokens: int) -> Iterator[list[int]]:
    """Group indices of like lengths, so that little is padding."""
    batch: list[int] = []
    for k in np.argsort(lengths, kind="stable").tolist():
        if batch and ((len(batch) + 1) * lengths[k] > tokens or lengths[k] > 1.1 * lengths[batch[0]] + 4):
            yield batch
            batch = []
        batch.append(k)
    if batch:
        yield batch


class ESM2Encoder:
    """The `Encoder` of an ESM-2 model, by its name on the Hugging Face hub or its folder, loaded on first use.

    `device` is torch's name for one, by default a GPU if there is any. `bits` is the precision of the products:
    32, 16, or 8, which is for the CPU and only good enough for labelling. It is 16 on a device that is faster at that.
    """

    def __init__(self, model: str | os.PathLike[str], device: str | None = None, bits: int | None = None) -> None:
        if bits not in (None, 8, 16, 32):
            raise SettingError(f"bits is 8, 16 or 32, not {bits!r}")
        if device is not None and str(device) != "cpu":
            if bits == 8:
                raise SettingError(f"bits=8 is for the CPU; use 16 or 32 on {device!r}")
            _check_device(device)
        self.model, self.device, self.bits = os.fspath(model), "cpu" if bits == 8 else device, bits
        self.name = ESM2_PREFIX + self.model
        self._lock = threading.Lock()
        self._layers: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.device, self.bits)

    @property
    def batch_residues(self) -> int:
        """How much to hand over at a time: enough to batch, and little enough to be interrupted."""
        self.load()
        return min(2 * _BATCH_TOKENS.get(self._place.type, 8_000), 20_000)

    def load(self) -> None:
        with self._lock:
            if not self._layers:
                self._load()

    def _load(self) -> None:
        torch, transformers = _libraries()
        apply_thread_limit()
        bars = transformers.utils.logging
        were_shown = bars.is_progress_bar_enabled()
        try:
            if were_shown and not is_watched():
                bars.disable_progress_bar()
            whole = transformers.EsmForMaskedLM.from_pretrained(
                self.model, revision=REVISIONS.get(self.model.lower(), "main")
            )
        except (OSError, ValueError) as error:
            raise SettingError(f"cannot load the ESM-2 model '{self.model}': {str(error).splitlines()[0]}") from error
        finally:
            if were_shown:
                bars.enable_progress_bar()
        if whole.config.position_embedding_type != "rotary":
            raise SettingError(f"'{self.model}' is not an ESM-2 model")
        best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        self._place = torch.device(self.device or best)
        # Ours run on one thread, and a few of torch's outrun that.
        self._own_kernels = self._place.type == "cpu" and unlimited_threads() <= _FEW_THREADS
        halves = self._place.type == "cpu" and get_host_cpu_features().get("avx512bf16")
        halves = halves or (self._place.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False))
        self._factor_type = torch.bfloat16 if self.bits == 16 or (halves and not self.bits) else torch.float32
        model = whole.esm.float().requires_grad_(False).to(self._place)
        self._heads, self._width = whole.config.num_attention_heads, whole.config.hidden_size
        self._embedding = model.embeddings.word_embeddings.weight * _UNMASKED_SCALE
        size = self._width // self._heads
        angles = torch.outer(torch.arange(WINDOW + 2.0), 10_000 ** (-torch.arange(0, size, 2) / size))
        self._turns = torch.polar(torch.ones_like(angles), angles)[:, None, None].to(self._place)
        self._layers = [self._fused(layer) for layer in model.encoder.layer]

    def _fused(self, layer: Any) -> tuple[Any, ...]:
        """Join a layer's three projections, with each pair that the position rotates side by side."""
        torch, attention = _libraries()[0], layer.attention.self
        paired = torch.arange(self._width).reshape(self._heads, 2, -1).transpose(1, 2).flatten()
        joined = torch.nn.Linear(self._width, 3 * self._width, device=self._place).requires_grad_(False)
        for name in "weight", "bias":
            query, key, value = (getattr(part, name) for part in (attention.query, attention.key, attention.value))
            getattr(joined, name).copy_(torch.cat([query[paired], key[paired], value]))
        linear = torch.nn.Sequential(joined, layer.attention.output.dense, layer.intermediate.dense, layer.output.dense)
        linear.to(self._factor_type)
        if self.bits == 8:
            with warnings.catch_warnings(action="ignore"):
                by_row = torch.ao.quantization.per_channel_dynamic_qconfig
                linear = torch.ao.quantization.quantize_dynamic(linear, {torch.nn.Linear: by_row})
        return layer.attention.LayerNorm, layer.LayerNorm, *linear

    def _attend(self, projected: Any, lengths: Integers) -> Any:
        """Take (pieces, positions, 3, heads, size), and return (pieces, positions, width)."""
        torch = _libraries()[0]
        if self._own_kernels:
            attended = torch.zeros(*projected.shape[:2], *projected.shape[3:])
            transformer.attend(projected.numpy(), lengths, attended.numpy())
            return attended.flatten(2)
        mask = torch.from_numpy(np.arange(projected.shape[1]) < lengths[:, None, None, None]).to(self._place)
        parts = projected.to(self._factor_type if projected.is_cuda else torch.float32).permute(2, 0, 3, 1, 4)
        attended = torch.nn.functional.scaled_dot_product_attention(*parts, attn_mask=mask)
        return attended.transpose(1, 2).flatten(2)

    def _activate(self, values: Any) -> Any:
        torch = _libraries()[0]
        if not self._own_kernels or values.dtype != torch.float32:
            return torch.nn.functional.gelu(values)
        transformer.gelu(values.numpy())
        return values

    def _forward(self, pieces: Sequence[str]) -> Floats:
        """The model's own arithmetic in fewer passes over memory. Returns (pieces, longest, 2 * width)."""
        torch, lengths = _libraries()[0], np.array([len(piece) + 2 for piece in pieces])
        tokens = np.full((len(pieces), lengths.max()), _PADDING)
        for row, piece in zip(tokens, pieces, strict=True):
            row[: len(piece) + 2] = _START, *_TOKENS[encode(piece)], _END
        factors = self._factor_type
        with torch.inference_mode():
            hidden, kept = self._embedding[torch.from_numpy(tokens).to(self._place)], []
            for number, (first_norm, second_norm, project, merge, widen, narrow) in enumerate(self._layers, 1):
                projected = project(first_norm(hidden).to(factors)).float().view(*tokens.shape, 3, self._heads, -1, 2)
                torch.view_as_complex(projected)[:, :, :2].mul_(self._turns[: tokens.shape[1]])
                hidden += merge(self._attend(projected.flatten(4), lengths).to(factors))
                hidden += narrow(self._activate(widen(second_norm(hidden).to(factors))))
                if number in (2 * len(self._layers) // 3, len(self._layers)):
                    kept.append(torch.nn.functional.layer_norm(hidden[:, 1:-1], (self._width,)))
            return torch.cat(kept, dim=2).cpu().numpy()

    def embed(self, sequences: Sequence[str]) -> list[Floats]:
        """Return (length, 2 * width) for each: the normalised states after two thirds of the layers, and after all.

        A long protein is read in overlapping windows, each trusted least at its edges.
        """
        self.load()
        places = [(k, start) for k, letters in enumerate(sequences) for start in window_starts(len(letters))]
        pieces = [sequences[k][start : start + WINDOW] for k, start in places]
        sums = [np.zeros((len(letters), 2 * self._width), np.float32) for letters in sequences]
        totals = [np.zeros((len(letters), 1), np.float32) for letters in sequences]
        batches = list(_batches([len(piece) for piece in pieces], _BATCH_TOKENS.get(self._place.type, 8_000)))
        for batch in progress(batches, "ESM-2", "batches"):
            with self._lock:  # Torch has threads of its own.
                apply_thread_limit()
                found = self._forward([pieces[k] for k in batch])
            for index, states in zip(batch, found, strict=True):
                (k, start), length = places[index], len(pieces[index])
                trust = np.minimum(np.arange(1, length + 1), np.arange(length, 0, -1), dtype=np.float32)[:, None]
                sums[k][start : start + length] += trust * states[:length]
                totals[k][start : start + length] += trust
        return [np.divide(summed, total, out=summed) for summed, total in zip(sums, totals, strict=True)]
