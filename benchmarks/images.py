"""What a timm user would write, for the other benchmarks to run as a process.

images.py finetune DIRECTORY [--seed N] [--random-weights]   prints the test accuracy, and the seconds after imports
images.py classify DIRECTORY                                 prints a label for each image
"""

import json
import os
import time
from argparse import ArgumentParser
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

NAME = "vit_small_patch16_224.augreg_in21k_ft_in1k"
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
EPOCHS, BATCH_SIZE = 3, 32
AUGMENTATION = {"scale": (0.35, 1), "color_jitter": 0.2}
# Emulated bf16 is far slower than fp32.
HAS_BF16 = DEVICE.type == "cuda" or any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def create_loader(dataset: ImageFolder, config: dict, is_training: bool) -> DataLoader:
    """On a GPU, timm's own loader: workers deliver bytes, which a prefetcher copies and normalizes on a side stream."""
    options = config | (AUGMENTATION if is_training else {})
    if DEVICE.type == "cpu":
        dataset.transform = timm.data.create_transform(**options, is_training=is_training)
        return DataLoader(dataset, BATCH_SIZE, shuffle=is_training)
    options |= {"num_workers": max(os.cpu_count() - 2, 1) if is_training else 4, "pin_memory": True}
    return timm.data.create_loader(dataset, batch_size=BATCH_SIZE, is_training=is_training, device=DEVICE, **options)


def finetune(root: Path, seed: int, random_weights: bool) -> None:
    """ViT-S/16 in bf16: AdamW at 2e-4, one cycle, drop-path and label smoothing of 0.1."""
    start_time = time.perf_counter()
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = True
    train, test = ImageFolder(root / "train"), ImageFolder(root / "test")
    assert train.classes == test.classes
    with torch.device(DEVICE if random_weights else "cpu"):  # drawing weights on a CPU is slower than reading them
        model = timm.create_model(NAME, not random_weights, num_classes=len(train.classes), drop_path_rate=0.1)
    config = timm.data.resolve_model_data_config(model.to(DEVICE))
    batches = create_loader(train, config, is_training=True)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-4, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-4, EPOCHS * len(batches), pct_start=0.1)
    for _ in range(EPOCHS):
        for images, labels in batches:
            with torch.autocast(DEVICE.type, torch.bfloat16, HAS_BF16):
                loss = torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    model.eval()
    with torch.no_grad(), torch.autocast(DEVICE.type, torch.bfloat16, HAS_BF16):
        hits = [(model(images).argmax(1) == labels).sum() for images, labels in create_loader(test, config, False)]
    print(json.dumps({"accuracy": float(sum(hits) / len(test)), "seconds": time.perf_counter() - start_time}))


@torch.inference_mode()
def classify(root: Path) -> None:
    """With the weights cast to bf16, which is faster than autocast."""
    dtype = torch.bfloat16 if HAS_BF16 else torch.float32
    model = timm.create_model(NAME, pretrained=True).to(DEVICE, dtype).eval()
    images = ImageFolder(root, timm.data.create_transform(**timm.data.resolve_model_data_config(model)))
    labels = torch.cat([model(batch.to(DEVICE, dtype)).argmax(1) for batch, _ in DataLoader(images, 16)])
    for (path, _), label in zip(images.samples, labels.tolist(), strict=True):
        print(path, label)


if __name__ == "__main__":
    parser = ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=["finetune", "classify"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--random-weights", action="store_true")
    options = parser.parse_args()
    if options.job == "finetune":
        torch.multiprocessing.set_start_method("fork" if hasattr(os, "fork") else "spawn")
        finetune(options.directory, options.seed, options.random_weights)
    else:
        classify(options.directory)
