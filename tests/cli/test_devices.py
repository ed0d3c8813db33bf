"""Real processes: over gloo on a CPU, and over NCCL where there are two GPUs."""

import io
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from recipes import SHORT, find_checkpoint, get_small_options
from synthetic import pack_shards, write_parquet, write_series
from tsformer_core.io import checkpoints
from tsformer_vision import Predictor, ViT
from tsformer_vision.data.shapes import draw_shapes

ACCELERATOR = "gpu" if torch.cuda.device_count() > 1 else "cpu"
PLAIN_IMAGES = ["--data.batch_size", 4, "--data.augmentation", "{min_area: 1, jitter: 0, stretch: 0}"]
NO_DROPOUT = ["--model.network.dropout", 0]
SERIES = ["--model.network.norm", "layer", *NO_DROPOUT, "--data.batch_size", 33, "--data.path", "series.csv"]
TEXT = [*NO_DROPOUT, "--data.batch_size", 7, "--model.tokenizer", "bpe"]
SHARDS = ["--data", "tsformer_vision.ShardedImages", "--data.path", "shards", "--data.workers", 1]
PARQUET = ["--data.path", "series.parquet", "--model.network.width", 16, "--data.val", 55, "--data.batch_size", 5]
CASES = {
    "series": ["patchtst", *SERIES],
    "masked-patches": ["patchtst_masked", *SERIES],
    "parquet": ["patchtst_parquet", *NO_DROPOUT, *PARQUET],
    "images": ["vit", "--data.path", "images", *PLAIN_IMAGES],
    "shards": ["vit", *SHARDS, *PLAIN_IMAGES],
    "distillation": [
        "vit",
        "--model",
        "tsformer_vision.DistillationTask",
        "--model.teacher",
        "teacher.ckpt",
        "--data.path",
        "images",
        *PLAIN_IMAGES,
    ],
    "translation": ["translation", *TEXT, "--model.network.longest", 16, "--data.batch_size", 25],
    "next-token": ["language_model", *TEXT],
    "masked-tokens": ["masked_language_model", *TEXT],
    "text-labels": ["text_classification", *TEXT, "--data.batch_size", 50],
}
PREDICTING = ("series", "images", "translation", "text-labels")
SHARDED = ("series", "images", "translation")

# Each process runs many commands, since importing takes longer than they do.
DRIVER = "import json, sys; from tsformer.cli import main; sys.exit(any(map(main, json.loads(sys.argv[1]))))"


def commands(case, directory, *devices):
    options = ["--config", *CASES[case], "--trainer.max_epochs", 1, "--trainer.limit_train_batches", 4]
    options += ["--model.optimization", "{optimizer: sgd, lr: 0.05, warmup: 1}", "--trainer.precision", "32-true"]
    options += ["--trainer.accelerator", ACCELERATOR, "--trainer.default_root_dir", f"{directory}/{case}", *devices]
    options += ["--trainer.num_sanity_val_steps", 0, "--trainer.callbacks", "[]"]
    predict = [["predict", *options, "--output", f"{directory}/{case}.csv"]] * (case in PREDICTING)
    return [list(map(str, command)) for command in (["fit", *options], *predict)]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Every case on one device and on two nodes of one device, and some of them sharded."""
    from tsformer.cli import main

    directory = tmp_path_factory.mktemp("devices")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        write_series(411)
        write_parquet()
        pack_shards(draw_shapes(Path("images"), 5, 3, 1))
        teacher = ViT(3, 16, 8, 16, 1, 2)
        teacher.class_names = ["circle", "square", "triangle"]
        Predictor(teacher).save("teacher.ckpt")
        for case in CASES:
            assert not any(map(main, commands(case, "one", "--trainer.devices", 1)))

        two = ["--config", "two_nodes", "--trainer.devices", 1]
        listed = [command for case in CASES for command in commands(case, "ddp", *two)]
        listed += [command for case in SHARDED for command in commands(case, "fsdp", *two, "--config", "sharded")]
        launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes", "2", "--master-addr", "127.0.0.1"]
        launch += ["--master-port", str(free_port()), "--no-python"]
        nodes = [
            subprocess.Popen(
                [*launch, "--node-rank", str(rank), sys.executable, "-c", DRIVER, json.dumps(listed)],
                env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": str(rank)},
            )
            for rank in range(2)
        ]
        try:
            assert [node.wait(400) for node in nodes] == [0, 0]
        finally:
            for node in nodes:
                node.terminate()
    return directory


def outcome(directory):
    (path,) = directory.rglob("*.ckpt")
    metrics = pd.read_csv(directory / "version_0" / "metrics.csv").filter(like="val_").dropna()
    return checkpoints.read(path)["state_dict"], metrics


@pytest.mark.parametrize(
    ("strategy", "case"), [*(("ddp", case) for case in CASES), *(("fsdp", case) for case in SHARDED)]
)
def test_two_nodes_train_score_and_predict_as_one_device_does(runs, strategy, case):
    (expected, expected_metrics), (actual, actual_metrics) = (
        outcome(runs / "one" / case),
        outcome(runs / strategy / case),
    )
    assert_close(actual, expected, atol=1e-5, rtol=0)
    assert len(expected_metrics) == 1
    pd.testing.assert_frame_equal(actual_metrics, expected_metrics, rtol=1e-4)
    if case in PREDICTING:
        pd.testing.assert_frame_equal(
            *(pd.read_csv(runs / side / f"{case}.csv") for side in (strategy, "one")), atol=1e-4
        )


def test_one_node_scores_a_set_with_fewer_samples_than_processes(process, command):
    write_series(300)
    for directory, run, devices in (("one", command, 1), ("two", lambda *words: process("-m", "tsformer", *words), 2)):
        device_options = (
            ["--config", "one_node", "--trainer.devices", devices] if devices > 1 else ["--trainer.devices", 1]
        )
        done = run(*commands("series", directory, *device_options, "--data.val", 26)[0])
        assert done.status == 0, done.err
    (expected, expected_metrics), (actual, actual_metrics) = outcome(Path("one/series")), outcome(Path("two/series"))
    assert_close(actual, expected, atol=1e-5, rtol=0)
    pd.testing.assert_frame_equal(actual_metrics, expected_metrics, rtol=1e-4)


def test_a_job_on_two_devices_does_not_run_the_callers_script_again(process):
    write_series(200)
    Path("script.py").write_text(
        "import tsformer, tsformer.forecasting.fitting.selection as selection\n"
        "selection.MAX_SCRATCH_STEPS = 3\n"
        "with open('started', 'a') as file: file.write('x')\n"
        "print(len(tsformer.forecast('series.csv', 4, model='informer', devices=2)))\n"
    )
    done = process("script.py")
    assert (done.out, Path("started").read_text()) == ("4\n", "x"), done.err


@pytest.mark.slow
def test_the_check_of_devices_passes(command):
    done = command("check-devices")
    assert done.status == 0 and pd.read_csv(io.StringIO(done.out))["difference"].max() <= 1e-5


@pytest.mark.slow
def test_the_audio_and_multimodal_recipes_train_on_two_processes(process, configs, monkeypatch):
    runs = {}
    for name in ("ast", "conformer", "token_classification", "llava_lora", "fusion", "fusion_detection"):
        (directory := Path(name).absolute()).mkdir()
        with monkeypatch.context() as context:
            context.chdir(directory)
            options = ["--config", configs / f"{name}.yaml", *SHORT, *get_small_options(name), "--trainer.devices", 2]
        options += ["--trainer.accelerator", "cpu", "--trainer.precision", "bf16-mixed"]
        runs[str(directory)] = ["fit", *map(str, options), "--trainer.check_val_every_n_epoch", "1"]
    driver = f"sys.exit(any(os.chdir(directory) or main(words) for directory, words in {runs!r}.items()))"
    Path("driver.py").write_text(f"import os, sys; from tsformer.cli import main; {driver}")
    done = process("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2, "driver.py")
    assert done.status == 0, done.err
    for directory in runs:
        weights = checkpoints.read(find_checkpoint(Path(directory, "runs")))["state_dict"]
        assert all(x.isfinite().all() for x in weights.values())
