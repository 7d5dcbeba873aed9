"""Pretrained classifiers from Hugging Face, fine-tuned with LoRA (Hu et al. 2022)."""

import hashlib
import os
import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fl_lightning.core import hub
from fl_lightning.core.errors import UserError, check_positive, check_range
from fl_lightning.data import FederatedData
from fl_lightning.networks.base import Network

_QUERIES_AND_VALUES = r".*\.(query|value|q_proj|v_proj|q_lin|v_lin|q|v|c_attn|qkv)"
_TEXTS_AT_ONCE = 1000  # bounds the tokenizer's memory


class HuggingFace(Network):
    """A text or image classifier. Its adapters and its head train, and the rest is frozen.

    The state dict leaves out the frozen base, and holds a digest of it.

    Args:
        name: On the hub, or a folder. Its weights must be safetensors.
        revision: On the hub; by default the latest, which the run then keeps.
        lora_rank: r, in W + (α/r) · B · A.
        lora_alpha: α.
        lora_form: `frozen` keeps A as it was drawn, so that the mean of the clients' B is the mean
            of their models (Sun et al. 2024). `separate` trains and averages both.
        lora_targets: The layers' names; by default attention's queries and values, or else all
            convolutions.
    """

    base_sha256: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(
        self,
        name: str,
        revision: str | None = None,
        lora_rank: int = 8,
        lora_alpha: float = 16,
        lora_form: Literal["frozen", "separate"] = "frozen",
        lora_targets: list[str] | None = None,
        num_classes: int = 2,
        vocabulary_size: int = 1,
    ) -> None:
        super().__init__()
        check_range("network.lora_rank", lora_rank, 1)
        check_positive("network.lora_alpha", lora_alpha)
        if not (find_spec("transformers") and find_spec("peft")):
            raise UserError("network HuggingFace needs pip install 'fl_lightning[huggingface]'")
        self.name = os.path.expanduser(name)
        self.revision = revision
        self.reads_text = bool(vocabulary_size)
        base, new_weights = self._load_base(num_classes)
        self.register_buffer("base_sha256", _digest(base, new_weights))
        self.model = _with_lora(base, new_weights, lora_rank, lora_alpha, lora_targets)
        self._base = {
            f"model.{key}"
            for key, tensor in self.model.state_dict(keep_vars=True).items()
            if not tensor.requires_grad
        }
        for key, parameter in self.named_parameters():
            if lora_form == "frozen" and ".lora_A." in key:
                parameter.requires_grad_(False)
        self.register_state_dict_post_hook(_without_base)
        self.register_load_state_dict_pre_hook(_require_same_base)
        self.register_load_state_dict_post_hook(_forgive_missing_base)

    def _load(self, kind: str, **options: Any) -> Any:
        import transformers

        transformers.logging.set_verbosity_error()  # it would warn that the head is new
        transformers.logging.disable_progress_bar()
        try:
            return getattr(transformers, kind).from_pretrained(
                self.name,
                revision=self.revision,
                local_files_only=hub.offline(),
                trust_remote_code=False,
                **options,
            )
        except Exception as error:  # the hub's client and transformers each have their own
            why = str(error).strip().partition("\n")[0]
            data = "text" if self.reads_text else "images"
            raise hub.failure(f"cannot load {self.name} for {data}: {why:.300}") from error

    def _load_base(self, classes: int) -> tuple[Any, set[str]]:
        """The model, and the names of its weights that the files lack."""
        base, report = self._load(
            f"AutoModelFor{'Sequence' if self.reads_text else 'Image'}Classification",
            num_labels=classes,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            use_safetensors=True,
            dtype=torch.float32,
        )
        if not os.path.isdir(self.name):
            self.revision = _commit(self.name, self.revision)
        return base, {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}

    def fit_to(self, data: FederatedData) -> None:
        """Have the data reach the model as the model's own preprocessing would give it."""
        (self._tokenize if self.reads_text else self._scale_pixels)(data)

    def _tokenize(self, data: FederatedData) -> None:
        tokenizer = self._load("AutoTokenizer")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        self.padding = self.model.config.pad_token_id = tokenizer.pad_token_id
        most = getattr(self.model.config, "max_position_embeddings", tokenizer.model_max_length)
        length = data.splits.train.inputs.shape[1]
        check_range("data.dataset.length", length, 5, min(most, tokenizer.model_max_length))
        options = {"padding": "max_length", "truncation": True, "max_length": length}

        # A word is one token or more, so those after these would be cut off anyway.
        first_words = re.compile(rf"\s*(?:\S+\s*){{0,{length}}}")

        def encode(texts: Sequence[str]) -> Tensor:
            if tokenizer.truncation_side == "right":
                texts = [head[0] for head in map(first_words.match, texts) if head]
            starts = range(0, len(texts), _TEXTS_AT_ONCE)
            parts = (tokenizer(list(texts[i : i + _TEXTS_AT_ONCE]), **options) for i in starts)
            return torch.cat([torch.tensor(part["input_ids"]) for part in parts])

        data.tokenize(encode, tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))

    def _scale_pixels(self, data: FederatedData) -> None:
        pixels = data.splits.train.pixels
        if pixels is None or len(pixels.mean) not in (1, 3):
            raise UserError("network HuggingFace needs text, or grey or colour images")
        processor = self._load("AutoImageProcessor")
        size = dict(getattr(processor, "crop_size", None) or processor.size)
        self.size = [size.get(side) or size["shortest_edge"] for side in ("height", "width")]
        mean, std = (
            torch.tensor(values if processor.do_normalize else [plain] * 3).view(-1, 1, 1)
            for values, plain in ((processor.image_mean, 0.0), (processor.image_std, 1.0))
        )
        self.register_buffer("gain", pixels.std / std, persistent=False)
        self.register_buffer("offset", (pixels.mean - mean) / std, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.reads_text:
            return self.model(input_ids=inputs, attention_mask=inputs != self.padding).logits
        images = interpolate(inputs * self.gain + self.offset, self.size, mode="bilinear")
        return self.model(pixel_values=images).logits

    def train(self, mode: bool = True) -> Self:
        """BatchNorm's statistics are part of the frozen base."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self


def _commit(name: str, revision: str | None) -> str:
    """The hub's cache names each snapshot's folder for its commit."""
    from huggingface_hub import hf_hub_download

    config = hf_hub_download(name, "config.json", revision=revision, local_files_only=True)
    return os.path.basename(os.path.dirname(config))


def _digest(base: nn.Module, new_weights: set[str]) -> Tensor:
    digest = hashlib.sha256()
    for key, parameter in base.named_parameters():
        if key not in new_weights:
            digest.update(parameter.detach().contiguous().numpy().data)
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)


def _with_lora(
    base: Any, new_weights: set[str], rank: int, alpha: float, targets: list[str] | None
) -> Any:
    """The head, and any layer that the files lack, train in full."""
    import peft

    heads = [
        name
        for name, child in base.named_children()
        if child is not base.base_model and list(child.parameters())
    ]
    whole = {key.rpartition(".")[0] for key in new_weights if key.partition(".")[0] not in heads}
    layers = dict(base.named_modules())
    targets = (
        targets
        or [name for name in layers if re.fullmatch(_QUERIES_AND_VALUES, name)]
        or [name for name, layer in layers.items() if isinstance(layer, nn.Conv2d)]
    )
    config = peft.LoraConfig(
        r=rank, lora_alpha=alpha, target_modules=targets, modules_to_save=[*heads, *sorted(whole)]
    )
    try:
        return peft.get_peft_model(base, config)
    except ValueError as error:
        raise UserError(f"network.lora_targets: {error}") from error


def _without_base(network: HuggingFace, state: dict[str, Any], prefix: str, _: Any) -> None:
    for key in network._base:
        state.pop(prefix + key, None)


def _require_same_base(network: HuggingFace, state: dict[str, Any], prefix: str, *_: Any) -> None:
    network._prefix = prefix  # type: ignore[assignment]
    saved = state.get(f"{prefix}base_sha256")
    if saved is not None and not torch.equal(saved.cpu(), network.base_sha256.cpu()):
        raise UserError(f"{network.name} is not the base model that these adapters were made for")


def _forgive_missing_base(network: HuggingFace, keys: Any) -> None:
    base = {f"{network._prefix}{key}" for key in network._base}
    keys.missing_keys[:] = [key for key in keys.missing_keys if key not in base]
