"""The input pipeline: the cache, the augmentations, the workers and the copies to the device."""

import multiprocessing
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Callback, LightningModule, Trainer
from PIL import Image
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import tsformer
from tsformer_core import kernels
from tsformer_core.training.fitting import fit_task
from tsformer_vision import Augmentation, ClassificationTask, DistillationTask, ImageData, Predictor, ViT
from tsformer_vision.data.cache import ImageCache
from tsformer_vision.data.preprocessing import Preprocessing

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)).resize((64, 48))
UNNORMALIZED = Preprocessing((32, 32), (0, 0, 0), (1 / 255,) * 3, crop_mode="squash")
EVERY_TRANSFORM = Augmentation(flip=True, rand_augment=9, erase=0.5, mixup=0.8, cutmix=1.0)

needs_gpu = pytest.mark.skipif(not kernels.count_gpus(), reason="needs a CUDA GPU")


def build_batch(augmentation, images, seed=0, preprocessing=UNNORMALIZED):
    arrays, rng = [np.asarray(image) for image in images], np.random.default_rng(seed)
    return augmentation.build_batch(arrays, torch.eye(len(images)), torch.ones(len(images)), preprocessing, rng)


def test_the_cache_stops_at_its_limit_and_decodes_the_rest():
    cache, paths = ImageCache(48, max_bytes=64 * 48 * 3), [Path("cached.png"), Path("decoded.png")]
    for path in paths:
        PHOTO.save(path)
        cache.add(path, PHOTO)
    paths[0].unlink()
    assert list(cache.entries) == paths[:1]
    assert [cache.load(path).tobytes() for path in paths] == [PHOTO.tobytes()] * 2


@pytest.mark.parametrize("mix", [{"mixup": 1.0}, {"cutmix": 1.0}])
def test_mixing_gives_each_label_its_fraction_of_the_pixels(mix):
    images = [Image.new("RGB", (40, 40), color) for color in ("black", "white")]
    pixels, targets = build_batch(Augmentation(jitter=0, **mix), images, seed=1).finish(UNNORMALIZED)
    assert 0 < targets[0, 1] < 1
    assert_close(pixels.mean((1, 2, 3)) / 255, targets[:, 1])


def test_color_jitter_equals_saturation_then_contrast_then_brightness():
    plain = build_batch(Augmentation(1, 0, jitter=0), [PHOTO] * 4).finish(UNNORMALIZED).images
    matrices = (batch := build_batch(Augmentation(1, 0, jitter=0.5), [PHOTO] * 4)).color_transforms[..., None, None]
    gain = matrices[:, :1, :3].sum(2)  # brightness times contrast
    saturation = (matrices[:, :1, 0] - matrices[:, :1, 1]) / gain
    mean = plain[:, :, ::8].mean((1, 2, 3), keepdim=True)
    brightness = gain + matrices[:, :1, 3] / mean
    expected = brightness * mean.lerp(plain.mean(1, keepdim=True).lerp(plain, saturation), gain / brightness)
    assert all(((factor - 1).abs() <= 0.5).all() for factor in (saturation, brightness, gain / brightness))
    assert_close(batch.finish(UNNORMALIZED).images, expected.clamp(0, 255), atol=0.01, rtol=0)


def test_augmentation_depends_only_on_its_generator():
    first, again, other = (build_batch(EVERY_TRANSFORM, [PHOTO] * 4, seed).finish(UNNORMALIZED) for seed in (0, 0, 1))
    assert torch.equal(first.images, again.images) and not torch.equal(first.images, other.images)


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(["squash", "center"]), st.integers(0, 9))
def test_a_crop_of_any_image_has_the_size_and_the_color_of_the_input(height, width, crop_mode, seed):
    preprocessing = Preprocessing((16, 24), crop_mode=crop_mode)
    batch = build_batch(Augmentation(jitter=0), [Image.new("RGB", (width, height), (9, 99, 199))], seed, preprocessing)
    assert torch.equal(batch.pixels, torch.tensor([9, 99, 199], dtype=torch.uint8).expand(1, 16, 24, 3))


def test_training_crops_keep_the_ends_of_a_wide_image():
    wide = Image.new("RGB", (400, 50))
    wide.paste("red", (0, 0, 50, 50))
    wide.paste("blue", (350, 0, 400, 50))
    pixels = build_batch(Augmentation(jitter=0), [wide] * 50).pixels
    assert pixels[:, :, 0, 0].min() > 200 and pixels[:, :, -1, 2].min() > 200


def test_the_device_stage_reads_no_value_on_the_host():
    """A meta tensor has no values, so any read of one raises."""
    for seed in range(4):
        batch = build_batch(EVERY_TRANSFORM, [PHOTO] * 4, seed).copy_to(torch.device("meta")).finish(UNNORMALIZED)
        assert batch.images.is_meta and batch.images.shape == (4, 3, 32, 32) and batch.images.is_contiguous()


class BatchRecorder(Callback):
    def __init__(self):
        self.batches = []

    def on_train_batch_start(self, trainer, task, batch, index):
        self.batches.append([tensor.clone() for tensor in batch])


def record_batches(data, **options):
    task, recorder = ClassificationTask(ViT(3, 16, 8, 8, 1, 1)), BatchRecorder()
    fit_task(task, data, "training", max_epochs=2, limit_val_batches=0, callbacks=[recorder], **options)
    return recorder.batches


def test_workers_receive_neither_the_trainer_nor_the_data_module(colors):
    data = ImageData(str(colors), early_sizes=[16], train_size=24)
    record_batches(data)
    pickled = pickle.dumps(data.train_dataloader().dataset) + pickle.dumps(data.val_dataloader().dataset)
    assert b"Collator" in pickled and not any(name in pickled for name in (b"Trainer", b"ImageData", b"ViT"))


@pytest.mark.parametrize("start_method", ["fork", pytest.param("forkserver", marks=pytest.mark.slow), "spawn"])
def test_two_workers_deliver_the_batches_of_none(colors, start_method):
    class Data(ImageData):
        def train_dataloader(self):
            loader = super().train_dataloader()
            loader.multiprocessing_context = multiprocessing.get_context(start_method)
            return loader

    expected = record_batches(ImageData(str(colors), augmentation=Augmentation(mixup=0.8)))
    assert_close(record_batches(Data(str(colors), augmentation=Augmentation(mixup=0.8), workers=2)), expected)


def test_finetune_gives_the_same_weights_with_workers(colors, tiny, command):
    for workers in ("auto", 2):
        assert not command(
            "finetune", colors, "--output", f"{workers}.ckpt", "--model", tiny, "--epochs", 2, "--workers", workers
        ).status
    assert_close(*(Predictor.load(name).network.state_dict() for name in ("auto.ckpt", "2.ckpt")))


def test_image_data_feeds_a_module_of_the_users_own(colors):
    class CustomModule(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.losses = torch.nn.Linear(3, 3), []

        def training_step(self, batch, index):
            images, targets = batch
            self.losses.append(torch.nn.functional.cross_entropy(self.layer(images.mean((2, 3))), targets))
            return self.losses[-1]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 2.0)

    trainer = Trainer(max_epochs=5, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(module := CustomModule(), ImageData(str(colors), image_size=16))
    assert module.losses[-1] < 0.2
    images, targets = next(iter(ImageData(str(colors), image_size=16).val_dataloader()))
    assert images.shape == (10, 3, 16, 16) and images.abs().max() <= 1 and targets.sum(0).tolist() == [0, 5, 5]


def test_the_task_trains_from_a_stock_data_loader():
    labels = torch.arange(60) % 3
    images = torch.eye(3)[labels][:, :, None, None] + 0.1 * torch.randn(60, 3, 16, 16)
    task, loader = ClassificationTask(ViT(3, 16, 8, 16, 1, 1)), DataLoader(TensorDataset(images, labels), 10)
    trainer = Trainer(max_epochs=8, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(task, loader, loader)
    assert trainer.test(task, loader)[0]["test_accuracy"] == 1
    assert torch.equal(torch.cat(trainer.predict(task, loader)).argmax(1), labels)


@pytest.mark.gpu
@needs_gpu
def test_a_gpu_receives_the_batches_of_the_cpu(colors):
    """Long kernels keep the compute stream busy, so a copy that overtook them would corrupt a batch."""

    class Delay(BatchRecorder):
        def on_train_batch_end(self, *_):
            matrix = torch.ones(8192, 8192, device="cuda")
            matrix @ matrix

    options = {"augmentation": EVERY_TRANSFORM, "batch_size": 4}
    expected, recorder = record_batches(ImageData(str(colors), **options), accelerator="cpu"), Delay()
    task, data = (
        ClassificationTask(ViT(3, 16, 8, 8, 1, 1)),
        ImageData(str(colors), workers=2, overlap_copies=True, **options),
    )
    fit_task(task, data, "training", max_epochs=2, limit_val_batches=0, callbacks=[recorder])
    assert recorder.batches[0][0].is_cuda
    assert_close(recorder.batches, expected, atol=0.01, rtol=0, check_device=False)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("job", ["finetune", "regression", "distillation"])
def test_training_steps_on_a_gpu_never_synchronize_with_the_host(colors, tiny, monkeypatch, job):
    on_train_batch_start, recordings = ClassificationTask.on_train_batch_start, []

    def watch_steps(task, batch, index):
        torch.cuda.set_sync_debug_mode("warn" if 5 <= index < 9 else "default")
        recordings.append((task.data.workers, batch.images.is_cuda))
        on_train_batch_start(task, batch, index)

    monkeypatch.setattr(ClassificationTask, "on_train_batch_start", watch_steps)
    with warnings.catch_warnings(record=True, action="always") as caught:
        if job == "distillation":
            tsformer.finetune(colors, "teacher.ckpt", model=tiny, method="probe")
            data = ImageData(str(colors), augmentation=EVERY_TRANSFORM, batch_size=3, workers=2, overlap_copies=True)
            fit_task(DistillationTask(Predictor.load(tiny).network, "teacher.ckpt"), data, "training", max_epochs=1)
        elif job == "regression":
            rows = [f"{path},{index / 7}\n" for index, path in enumerate(sorted(colors.glob("train/*/*")))]
            Path("sizes.csv").write_text("path,size\n" + "".join(rows))
            tsformer.finetune("sizes.csv", "model.ckpt", model=tiny, epochs=1, batch_size=1, workers="auto")
        else:
            tsformer.finetune(colors, "model.ckpt", model=tiny, epochs=1, batch_size=3, workers="auto")
    assert len(recordings) > 9 and all(workers > 0 and is_cuda for workers, is_cuda in recordings)
    assert not {f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)}


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("method", ["partial", "full", "lora", "probe"])
def test_every_image_job_runs_on_a_gpu(colors, tiny, write_color, method):
    scores = tsformer.finetune(colors, "model.ckpt", model=tiny, method=method, report="report.html", time_limit=600)
    assert scores["accuracy"].min() >= 2 / 3
    assert tsformer.evaluate("model.ckpt", colors, report="scores.html")["accuracy"][0] == scores["accuracy"][1]
    assert np.stack(tsformer.embed("model.ckpt", colors / "test")["embedding"]).shape == (12, 32)
    write_color("more/yellow", (200, 200, 30), 12)
    tsformer.finetune("more", "more.ckpt", model="model.ckpt")
    assert set(tsformer.classify("more.ckpt", ["more", colors / "val"])["label"]) == {"yellow", "=green", "<b>x<b>"}
