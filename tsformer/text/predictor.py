"""A text network with its tokenizer. It needs no Lightning."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tsformer.text.entities import Entity, build_entities, find_words
from tsformer.text.models.architectures import Decoder, Encoder, EncoderDecoder
from tsformer.text.models.parts import GenerativeNetwork, TextNetwork
from tsformer.text.models.weights import load_from_hub
from tsformer_core import kernels
from tsformer_core.attention import record_attention
from tsformer_core.errors import InputError, require
from tsformer_core.feedforward import FeedForward
from tsformer_core.generation import (
    GREEDY,
    Constraints,
    Prompt,
    Sampling,
    generate_sequences,
    sample_speculatively,
    sample_tokens,
)
from tsformer_core.generation.decoding import validate_logits
from tsformer_core.generation.vocabulary import MASK, Vocabulary
from tsformer_core.inference import get_device, quicken, run_inference
from tsformer_core.inference.attention_maps import AttentionMaps, select_layer
from tsformer_core.inference.precision import Float32Linear
from tsformer_core.io.checkpoints import is_checkpoint_name
from tsformer_core.io.outputs import PathLike
from tsformer_core.io.weights import HubConfig
from tsformer_core.predictor import BasePredictor

KIND = "text"


@dataclass
class Predictor(BasePredictor[Sequence[str], list]):
    """Continues, translates, fills in, classifies or tags texts, depending on its network.

    Attributes:
        network: The model, which carries its vocabulary.
        precision: Lightning's name for the precision, or `auto`.
    """

    kind = KIND
    network: TextNetwork
    precision: str = "32-true"

    @classmethod
    def from_hub(cls, name: str, config: HubConfig | None = None) -> Self:
        """`config` is the model's config.json, if it has already been read."""
        return cls(load_from_hub(name, config))

    @classmethod
    def from_metadata(cls, network: TextNetwork, metadata: dict[str, Any]) -> Self:
        require(metadata["vocabulary"], "the checkpoint was trained on token ids, and holds no tokenizer")
        network.vocabulary = Vocabulary.from_config(metadata["vocabulary"])
        return cls(network)

    @classmethod
    def open(cls, model: PathLike) -> Self:
        """Read a checkpoint, or else a pretrained model by its hub name or directory."""
        path = Path(model).expanduser()
        return cls.load(path) if is_checkpoint_name(path) else cls.from_hub(str(model))

    @property
    def vocabulary(self) -> Vocabulary:
        assert self.network.vocabulary is not None, "the network has no tokenizer yet"
        return self.network.vocabulary

    @property
    def device(self) -> torch.device:
        return get_device(self.network)

    def get_metadata(self) -> dict[str, Any]:
        return {"vocabulary": self.vocabulary.get_config()}

    def optimize_in_place(self, precision: str = "32-true", int8: bool = False) -> Self:
        """Fuse and cast the weights on the best device. The network can then be neither trained nor saved."""
        is_fp16 = kernels.resolve_dtype(precision, kernels.select_device()) == torch.float16
        if self.network.position_scheme == "relative" and is_fp16:
            for layer in list(self.network.modules()):  # T5 was trained in bf16: its feed-forwards overflow fp16
                if isinstance(layer, FeedForward):
                    layer.down = Float32Linear(layer.down)  # type: ignore[assignment]
        quicken(self.network, precision, int8)
        self.precision = precision
        return self

    def predict(self, inputs: Sequence[str], **options: Any) -> list:
        """Return the result of `tag`, `classify` or `fill` for an encoder, and otherwise of `complete`."""
        if not isinstance(self.network, Encoder):
            return self.complete(inputs, **options)
        if self.network.classes and not self.network.classify_tokens:
            return self.classify(inputs, **options)
        return [(self.tag if self.network.classes else self.fill)(text, **options) for text in inputs]

    @torch.no_grad()
    def compute_attention_maps(self, example: str, layer: int = -1) -> AttentionMaps:
        """An encoder-decoder translates `example` first."""
        network, vocabulary = self.network.eval(), self.vocabulary
        (source,) = self.encode([example])
        inputs, layer_tokens = [self.pad_tokens([source])[0]], [(source, source)] * network.depth
        if isinstance(network, EncoderDecoder):
            target = [vocabulary.bos_token_id, *vocabulary.encode(self.complete([example]), False)[0]]
            inputs += [None, self.pad_tokens([target])[0]]  # type: ignore[list-item]
            layer_tokens += [(target, target), (target, source)] * len(network.get_stages())  # type: ignore[list-item]
        with record_attention(network) as recorded_weights:
            network(*inputs)
        weights = select_layer(recorded_weights, layer)
        labels = (
            ["prefix"] * (count - len(tokens)) + [vocabulary.tokenizer.decode([t], False).strip() for t in tokens]
            for tokens, count in zip(layer_tokens[layer], weights.shape[1:], strict=True)
        )
        return AttentionMaps(weights, *labels)

    def stream(
        self,
        prompt: str,
        max_tokens: int = 100,
        sampling: Sampling = GREEDY,
        draft: "Predictor | None" = None,
        seed: int = 0,
        chat: bool = False,
    ) -> Iterator[str]:
        """Yield the text that follows `prompt`, as it is generated."""
        return self.stream_from_tokens(self.encode([prompt], chat)[0], max_tokens, sampling, draft, seed)

    def stream_from_tokens(
        self,
        tokens: list[int],
        max_tokens: int,
        sampling: Sampling = GREEDY,
        draft: "Predictor | None" = None,
        seed: int = 0,
        embeddings: Tensor | None = None,
    ) -> Iterator[str]:
        """`stream`, from a prompt's tokens. A decoder's (1, T, D) `embeddings` replace those of the tokens."""
        predictors, eos_token_ids = [self, draft] if draft else [self], self.vocabulary.eos_token_ids
        if draft is not None:
            is_compatible = draft.vocabulary.tokenizer.get_vocab() == self.vocabulary.tokenizer.get_vocab()
            is_compatible &= len(draft.network.embed.weight) == len(self.network.embed.weight)
            is_compatible &= type(draft.network) is type(self.network)
            require(is_compatible, "a draft model must have the same architecture and vocabulary as the model")
        max_tokens = min(predictor._limit_token_count(len(tokens), max_tokens) for predictor in predictors)
        with run_inference(self.network, self.precision):
            prompts = [predictor._prepare_prompt([tokens], embeddings) for predictor in predictors]
        arguments = max_tokens, eos_token_ids, self._constrain(sampling), torch.Generator(self.device).manual_seed(seed)
        steps = (
            sample_speculatively(prompts[0], prompts[1], *arguments) if draft else sample_tokens(prompts[0], *arguments)
        )

        def iterate_tokens() -> Iterator[int]:
            while True:
                with run_inference(self.network, self.precision):  # exited between steps, when the caller's code runs
                    step = next(steps, None)
                if step is None:
                    return
                yield int(step)

        return self._decode_stream(takewhile(lambda token: token not in eos_token_ids, iterate_tokens()), tokens)

    def complete(
        self,
        prompts: Sequence[str],
        max_tokens: int = 100,
        sampling: Sampling = GREEDY,
        beams: int = 1,
        seed: int = 0,
        chat: bool = False,
    ) -> list[str]:
        """Return the continuation or the translation of each prompt, computed in one batch."""
        return self.complete_from_tokens(self.encode(prompts, chat), max_tokens, sampling, beams, seed)

    def complete_from_tokens(
        self,
        prompts: list[list[int]],
        max_tokens: int,
        sampling: Sampling = GREEDY,
        beams: int = 1,
        seed: int = 0,
        embeddings: Tensor | None = None,
    ) -> list[str]:
        """`complete`, from tokens. A decoder's (B, T, D) left-padded `embeddings` replace those of the tokens."""
        if not prompts:
            return []
        max_tokens = self._limit_token_count(max(map(len, prompts)), max_tokens)
        with run_inference(self.network, self.precision):
            prompt, eos_token_ids = self._prepare_prompt(prompts, embeddings), self.vocabulary.eos_token_ids
            rows = generate_sequences(prompt, max_tokens, eos_token_ids, self._constrain(sampling), beams, seed)
        return ["".join(self._decode_stream(*pair)) for pair in zip(rows, prompts, strict=True)]

    def fill(self, text: str) -> str:
        """Return `text` with the most probable token in place of each [MASK]."""
        is_masked_model = isinstance(self.network, Encoder) and not self.network.classes
        mask_token_id = self.vocabulary.mask_token_id
        require(is_masked_model and mask_token_id is not None, "this model is not a masked language model")
        mask_token = self.vocabulary.tokenizer.id_to_token(mask_token_id or 0) or MASK
        tokens, _ = self.pad_tokens(self.encode([text.replace(MASK, mask_token)]))
        is_masked = tokens.eq(mask_token_id or 0)
        require(is_masked.any(), "this model fills in words: put [MASK] where one is missing")
        with run_inference(self.network, self.precision):
            predicted = validate_logits(self.network(tokens)).argmax(-1)
        return self.vocabulary.decode(predicted.where(is_masked, tokens)[0].tolist())

    def classify(self, texts: Sequence[str]) -> list[tuple[str, float]]:
        """Return the most probable label of each text, and its probability. A long text is truncated."""
        class_names = self._get_class_names(classify_tokens=False)
        rows = [truncate_tokens(row, self.network.max_length) for row in self.vocabulary.encode(texts)]
        if not rows:
            return []
        with run_inference(self.network, self.precision):
            probabilities, indices = validate_logits(self.network(*self.pad_tokens(rows, "right"))).softmax(1).max(1)
        pairs = zip(indices.tolist(), probabilities.tolist(), strict=True)
        return [(class_names[index], round(probability, 6)) for index, probability in pairs]

    def tag(self, text: str) -> list[Entity]:
        """Return the entities of a text of any length. Each word takes the tag of its first token."""
        class_names, encoding = self._get_class_names(classify_tokens=True), self.vocabulary.tokenizer.encode(text)
        if not (words := find_words(text, encoding)):
            return []
        # Windows overlap, so that each token has context on both sides. Each has the text's special tokens.
        bos, *tokens, eos = encoding.ids
        size = self.network.max_length - 2
        margin, parts = size // 8, list[Tensor]()
        while (done_count := sum(map(len, parts))) < len(tokens):
            start = max(done_count - margin, 0)
            with run_inference(self.network, self.precision):
                logits = self.network(*self.pad_tokens([[bos, *tokens[start : start + size], eos]]))[0, 1:-1]
            parts.append(validate_logits(logits)[done_count - start : size - margin * (start + size < len(tokens))])
        probabilities, indices = torch.cat(parts)[[word.token_index - 1 for word in words]].softmax(1).max(1)
        return build_entities(text, words, [class_names[index] for index in indices.tolist()], probabilities.tolist())

    def encode(self, texts: Sequence[str], chat: bool = False) -> list[list[int]]:
        """Return the tokens of each text, which must fit the model."""
        vocabulary = self.vocabulary
        rows = vocabulary.encode([vocabulary.apply_chat_template(text) if chat else text for text in texts], not chat)
        self.validate_length(max(map(len, rows), default=0))
        return [row or [vocabulary.bos_token_id or 0] for row in rows]

    def validate_length(self, length: int) -> None:
        limit = self.network.max_length
        require(
            length <= limit, f"the prompt has {length:,} tokens, and this model reads at most {limit:,}: shorten it"
        )

    def pad_tokens(self, rows: list[list[int]], side: str = "left") -> tuple[Tensor, Tensor | None]:
        """Return (B, T) tokens, and their attention mask if any row is padded."""
        tokens = pad_sequence(list(map(torch.tensor, rows)), True, -1, side).to(self.device)
        return tokens.clamp(min=0), tokens >= 0 if len(set(map(len, rows))) > 1 else None

    def _get_class_names(self, classify_tokens: bool) -> tuple[str, ...]:
        network = self.network
        if not (isinstance(network, Encoder) and network.classes and network.classify_tokens == classify_tokens):
            raise InputError(f"this model is not a {'token' if classify_tokens else 'text'} classifier")
        return network.classes

    def _limit_token_count(self, prompt_length: int, max_tokens: int) -> int:
        """A decoder stops when the text fills its context."""
        require(max_tokens >= 1, "--max-tokens must be at least 1")
        require(isinstance(self.network, GenerativeNetwork), "this model is an encoder, which does not generate text")
        return min(
            max_tokens, self.network.max_length - (prompt_length - 1 if isinstance(self.network, Decoder) else 0)
        )

    def _prepare_prompt(self, rows: list[list[int]], embeddings: Tensor | None) -> Prompt:
        assert isinstance(self.network, GenerativeNetwork)
        return self.network.prepare_prompt(*self.pad_tokens(rows))._replace(embeddings=embeddings)

    def _constrain(self, sampling: Sampling) -> Sampling:
        constraints = self.vocabulary.constraints
        return replace(sampling, constraints=Constraints(**constraints)) if constraints else sampling

    def _decode_stream(self, tokens: Iterable[int], prompt: list[int]) -> Iterator[str]:
        return self.vocabulary.decode_stream(tokens, prompt if isinstance(self.network, Decoder) else ())


def truncate_tokens(tokens: list[int], max_length: int) -> list[int]:
    """Keep the first tokens, and the last, which is a special token."""
    return tokens if len(tokens) <= max_length else tokens[: max_length - 1] + tokens[-1:]


def pretrained(name: str) -> TextNetwork:
    """Return a network with its tokenizer, for a config to fine-tune.

    Args:
        name: A checkpoint, or the hub name or the directory of a GPT-2, LLaMA, BERT, RoBERTa, T5 or BART model.
    """
    return Predictor.open(name).network.train()
