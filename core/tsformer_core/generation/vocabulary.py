"""A tokenizer with the special tokens of its model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from tokenizers import (
    BertWordPieceTokenizer,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from tsformer_core.errors import InputError, require
from tsformer_core.io.weights import read_json

TokenizerMethod = Literal["bpe", "wordpiece"]

SPECIAL_TOKENS = ["[START]", "[END]", "[MASK]", "[UNK]"]
START, END, MASK, UNKNOWN = SPECIAL_TOKENS
CHECKPOINT_KEYS = {
    "start": "bos_token_id",
    "ends": "eos_token_ids",
    "mask": "mask_token_id",
    "chat": "chat_template",
    "constraints": "constraints",
}


@dataclass
class Vocabulary:
    """Converts text to tokens and back. A checkpoint holds all of it.

    Attributes:
        tokenizer: Its post-processor adds the special tokens that the model expects around an input.
        bos_token_id: The first token of an encoder-decoder's output.
        eos_token_ids: The tokens that end a text. Training uses the first.
        mask_token_id: The token of masked language modeling.
        chat_template: The Jinja template that converts a conversation to a prompt.
        constraints: The arguments of the model's `Constraints`.
    """

    tokenizer: Tokenizer
    bos_token_id: int | None = None
    eos_token_ids: list[int] = field(default_factory=list)
    mask_token_id: int | None = None
    chat_template: str | None = None
    constraints: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()

    def __len__(self) -> int:
        return self.tokenizer.get_vocab_size()

    @classmethod
    def train(cls, texts: Iterable[str], vocab_size: int, method: TokenizerMethod, template: str) -> Self:
        """Train up to `vocab_size` tokens. BPE is byte-level, so it is lossless. `$A` in `template` is the input."""
        options: dict[str, Any] = {"vocab_size": vocab_size, "special_tokens": SPECIAL_TOKENS, "show_progress": False}
        trainer: Any
        if method == "bpe":
            tokenizer = Tokenizer(models.BPE())
            tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
            tokenizer.normalizer, tokenizer.decoder = normalizers.NFC(), decoders.ByteLevel()
            trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options)
        else:
            tokenizer = Tokenizer(models.WordPiece(unk_token=UNKNOWN))
            tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
            tokenizer.normalizer, tokenizer.decoder = normalizers.NFC(), decoders.WordPiece()
            trainer = trainers.WordPieceTrainer(**options)
        tokenizer.train_from_iterator(texts, trainer)
        return cls._from_tokenizer(tokenizer, template)

    @classmethod
    def from_file(cls, path: str, template: str) -> Self:
        """Read a tokenizer.json, and add `SPECIAL_TOKENS` to it."""
        tokenizer = _read_tokenizer(Path(path))
        tokenizer.add_special_tokens(SPECIAL_TOKENS)
        return cls._from_tokenizer(tokenizer, template)

    @classmethod
    def from_directory(cls, directory: Path, config: dict[str, Any]) -> Self:
        """Read the tokenizer of a Hugging Face model, whose config.json is `config`."""
        path, template_path = directory / "tokenizer.json", directory / "chat_template.jinja"
        tokenizer = _read_tokenizer(path if path.exists() else directory / "vocab.txt")
        settings = config | read_json(directory / "generation_config.json")
        template = (
            template_path.read_text("utf-8")
            if template_path.exists()
            else read_json(directory / "chat_template.json").get("chat_template")
            or read_json(directory / "tokenizer_config.json").get("chat_template")
        )
        eos = settings.get("eos_token_id")
        eos_token_ids = [] if eos is None else [eos] if isinstance(eos, int) else eos
        start = settings.get("decoder_start_token_id")
        constraints = {
            "delayed_tokens": eos_token_ids,
            "min_length": settings.get("min_length") or 0,
            "forced_second_token": settings.get("forced_bos_token_id"),
            "no_repeat_ngram_size": settings.get("no_repeat_ngram_size") or 0,
        }
        return cls(
            tokenizer,
            settings.get("bos_token_id") if start is None else start,
            eos_token_ids,
            tokenizer.token_to_id(MASK) or tokenizer.token_to_id("<mask>"),
            template if isinstance(template, str) else None,
            constraints if config.get("is_encoder_decoder") else {},
        )

    @classmethod
    def _from_tokenizer(cls, tokenizer: Tokenizer, template: str) -> Self:
        bos, eos, mask = (tokenizer.token_to_id(token) or 0 for token in (START, END, MASK))
        tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=[(START, bos), (END, eos)])
        return cls(tokenizer, bos, [eos], mask)

    def get_config(self) -> dict[str, Any]:
        config = {key: getattr(self, name) for key, name in CHECKPOINT_KEYS.items()}
        return config | {"tokenizer": self.tokenizer.to_str()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = {name: config[key] for key, name in CHECKPOINT_KEYS.items() if key in config}
        return cls(Tokenizer.from_str(config["tokenizer"]), **arguments)

    @property
    def special_token_ids(self) -> list[int]:
        return [token_id for token_id, token in self.tokenizer.get_added_tokens_decoder().items() if token.special]

    def encode(self, texts: Sequence[str], add_special_tokens: bool = True) -> list[list[int]]:
        encodings = self.tokenizer.encode_batch_fast(list(texts), add_special_tokens=add_special_tokens)
        return [encoding.ids for encoding in encodings]

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens))

    def decode_stream(self, tokens: Iterable[int], prefix: Sequence[int] = ()) -> Iterator[str]:
        """Yield the text of the tokens that follow `prefix`. An incomplete UTF-8 character is buffered."""
        stream = decoders.DecodeStream(list(prefix), skip_special_tokens=True)
        return filter(None, (stream.step(self.tokenizer, token) for token in tokens))

    def apply_chat_template(self, message: str | list[dict[str, str]]) -> str:
        from tsformer_core.generation.chat import render_chat_template

        require(self.chat_template, "this model has no chat template: omit --chat")
        bos, eos = (self.tokenizer.id_to_token(token or 0) for token in (self.bos_token_id, self.eos_token_ids[0]))
        return render_chat_template(str(self.chat_template), message, bos_token=bos, eos_token=eos)


def _read_tokenizer(path: Path) -> Tokenizer:
    """Read a tokenizer.json, or the vocab.txt that older BERT models have instead."""
    try:
        if path.name != "vocab.txt":
            return Tokenizer.from_file(str(path))
        settings = read_json(path.with_name("tokenizer_config.json"))
        options = {"lowercase": settings.get("do_lower_case", True), "strip_accents": settings.get("strip_accents")}
        return Tokenizer.from_str(BertWordPieceTokenizer(str(path), **options).to_str())
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"cannot read {path} as a tokenizer: {error}") from error
