"""The multimodal models. The data of `fusion` and `llava` is synthetic.

python benchmarks/multimodal.py fusion                   the recipe `fusion`, beside a ViT on either modality alone
python benchmarks/multimodal.py llava                    both LLaVA recipes, tested with true and with swapped images
python benchmarks/multimodal.py generate IMAGE SIZE...   SmolVLM beside transformers, as whole processes
"""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd

from processes import HERE, TSFORMER, row, run

MODEL, QUESTION, MAX_TOKENS = "HuggingFaceTB/SmolVLM-256M-Instruct", "What is in this image?", 40
REFERENCE = f"""
import sys, torch, transformers
from PIL import Image
model = transformers.AutoModelForImageTextToText.from_pretrained({MODEL!r}, dtype=torch.float32)
processor = transformers.AutoProcessor.from_pretrained({MODEL!r}, backend="pil")
messages = [dict(role="user", content=[dict(type="image"), dict(type="text", text={QUESTION!r})])]
text = processor.apply_chat_template(messages, add_generation_prompt=True)
size = dict(longest_edge=int(sys.argv[2]))
inputs = processor(text=text, images=[Image.open(sys.argv[1])], size=size, return_tensors="pt")
with torch.inference_mode():
    tokens = model.generate(**inputs, max_new_tokens={MAX_TOKENS})[0, inputs.input_ids.size(1) :]
print(processor.decode(tokens, skip_special_tokens=True).strip())
"""


def run_recipe(subcommand: str, name: str, *options: object) -> str:
    """Return the seconds of `fit`, or the accuracy of `test`."""
    config = HERE.parent / "configs" / f"{name}.yaml"
    result = run(*TSFORMER, subcommand, "--config", config, "--trainer.enable_progress_bar", "false", *options)
    metrics = pd.read_csv(max(Path("runs").rglob("metrics.csv"), key=lambda path: path.stat().st_mtime))
    return f"{result.seconds:.0f} s" if subcommand == "fit" else f"{metrics['test_accuracy'].item():.1%}"


def measure_fusion() -> None:
    """Each baseline is the recipe's own ViT, twice as deep, so that it has as many blocks as both together."""
    from tsformer.multimodal.samples import write_pairs

    write_pairs(Path("pairs"))
    row("Input", "Training", "Test accuracy", heading=True)
    row("both", *(run_recipe(subcommand, "fusion", "--data.path", "pairs") for subcommand in ("fit", "test")))
    for modality in ("visible", "infrared"):
        options = "--data.path", f"pairs/{modality}", "--model.network.width", 64, "--model.network.heads", 2
        row(modality, *(run_recipe(subcommand, "vit", *options) for subcommand in ("fit", "test")))


def measure_llava() -> None:
    row("Projector", "LoRA", "Test accuracy", "With swapped images", heading=True)
    seconds = [run_recipe("fit", name) for name in ("llava_projector", "llava_lora")]
    row(*seconds, *(run_recipe("test", "llava_lora", "--data.swap_images", swap) for swap in ("false", "true")))


def measure_generation(image: Path, sizes: list[str]) -> None:
    row("Image size", "tsformer", "transformers", "Ratio", "Same text", heading=True)
    for size in sizes:
        actual = run(
            *TSFORMER, "generate", MODEL, QUESTION, "--image", image, "--image-size", size, "--max-tokens", MAX_TOKENS
        )
        expected = run(sys.executable, "-c", REFERENCE, image, size)
        ratio, is_same = expected.seconds / actual.seconds, actual.output.strip() == expected.output.strip()
        row(size, f"{actual.seconds:.1f} s", f"{expected.seconds:.1f} s", f"{ratio:.2f}", is_same)


if __name__ == "__main__":
    if sys.argv[1] == "generate":
        measure_generation(Path(sys.argv[2]), sys.argv[3:] or ["512", "2048"])
    else:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            {"fusion": measure_fusion, "llava": measure_llava}[sys.argv[1]]()
