"""Small files for the tests to read."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd


def hourly(rows):
    values = np.sin(np.arange(rows) / 3) + np.random.default_rng(0).normal(0, 0.1, rows)
    return pd.DataFrame({"date": pd.date_range("2020", periods=rows, freq="h"), "y": values})


def write_series(rows):
    hourly(rows).to_csv("series.csv", index=False)
    return "series.csv"


def write_parquet():
    hourly(900).rename(columns={"date": "ds"}).assign(unique_id="a").to_parquet("series.parquet")
    return "series.parquet"


def pack_shards(images, directory=Path("shards")):
    """Two archives for each split of a folder of images."""
    directory.mkdir()
    for split in images.iterdir():
        for part in range(2):
            with tarfile.open(directory / f"{split.name}-{part:03}.tar", "w") as archive:
                for path in sorted(split.glob("*/*.png"))[part::2]:
                    for suffix, data in ((".png", path.read_bytes()), (".cls", path.parent.name.encode())):
                        entry = tarfile.TarInfo(f"{path.parent.name}_{path.stem}{suffix}")
                        entry.size = len(data)
                        archive.addfile(entry, io.BytesIO(data))
    return directory


def vocabulary(frame="[START] $A"):
    from tsformer.text.data.samples import generate_sentences
    from tsformer_core.generation.vocabulary import Vocabulary

    return Vocabulary.train((english for _, english, _ in generate_sentences("val")), 300, "bpe", frame)


def save_llama(directory):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=300, max_position_embeddings=128, bos_token_id=0, eos_token_id=1, **sizes)
    LlamaForCausalLM(config).save_pretrained(directory)
    vocabulary().tokenizer.save(str(directory / "tokenizer.json"))
    chat = "{% for message in messages %}{{ bos_token }}Q: {{ message.content }}{% endfor %} A:"
    (directory / "tokenizer_config.json").write_text(json.dumps({"chat_template": chat}))
    return directory


def save_chronos(directory):
    """Random weights under the names that the published file has."""
    import torch
    from safetensors.torch import save_file

    shapes = {"shared.weight": (2, 16), "encoder.final_layer_norm.weight": (16,)}
    for end, inputs, outputs in (("input", 48, 16), ("output", 16, 48)):
        for layer, shape in {"hidden": (24, inputs), "output": (outputs, 24), "residual": (outputs, inputs)}.items():
            name = f"{end}_patch_embedding.{layer}_layer"
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    for block in (f"encoder.block.{number}.layer" for number in range(2)):
        shapes |= {f"{block}.{n}.self_attention.{part}.weight": (16, 16) for n in range(2) for part in "qkvo"}
        shapes |= {f"{block}.{n}.layer_norm.weight": (16,) for n in range(3)}
        shapes |= {f"{block}.2.mlp.wi.weight": (24, 16), f"{block}.2.mlp.wo.weight": (16, 24)}
    directory.mkdir(parents=True, exist_ok=True)
    rng = torch.Generator().manual_seed(0)
    weights = {name: 0.15 * torch.randn(shape, generator=rng) + ("norm" in name) for name, shape in shapes.items()}
    save_file(weights, directory / "model.safetensors")
    settings = {"context_length": 256, "input_patch_size": 16, "max_output_patches": 2, "quantiles": [0.1, 0.5, 0.9]}
    config = {"architectures": ["Chronos2Model"], "chronos_config": settings, "reg_token_id": 1}
    (directory / "config.json").write_text(
        json.dumps(config | {"d_model": 16, "num_layers": 2, "num_heads": 2, "d_ff": 24})
    )
    return directory
