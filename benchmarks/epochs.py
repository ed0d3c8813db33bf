"""Two epochs of the paper's PatchTST on a table: `epochs.py ours|transformers FILE` prints the seconds of the second.

Both libraries take 896 windows of one series in a step, in fp32, which is the faster for both.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from processes import TSFORMER

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CONTEXT, HORIZON, ROWS, SERIES = 336, 96, 128, 7
FIT = [*TSFORMER, "fit", "--config", "patchtst_etth1_scratch", "--trainer.max_epochs", 2, "--data.steps", "null"]
FIT += ["--data.val", 0, "--data.test", 0, "--data.batch_size", ROWS * SERIES, "--trainer.callbacks", "[]"]


def write_table(path: Path, row_count: int) -> Path:
    """Seven hourly random walks."""
    walks = np.random.default_rng(0).normal(size=(row_count, SERIES)).cumsum(0)
    pd.DataFrame(walks, pd.date_range("2020", periods=row_count, freq="h", name="date")).add_prefix("y").to_csv(path)
    return path


def time_tsformer(path: str) -> float:
    from tsformer.forecasting import ForecastTask, PatchTST, SeriesData
    from tsformer_core.training.fitting import fit_task

    task = ForecastTask(PatchTST(linear_skip=False, quantiles=()), compile="auto")
    data = SeriesData(path, val=0, test=0, batch_size=ROWS * SERIES)
    times = fit_task(task, data, "training", max_epochs=2, precision="32-true", limit_val_batches=0).curves.times
    return times[-1] - times[len(times) // 2 - 1]


def time_transformers(path: str) -> float:
    from step_worker import build_transformers_patchtst

    values = torch.tensor(pd.read_csv(path, index_col=0).to_numpy(), dtype=torch.float32, device=DEVICE)
    windows = values.unfold(0, CONTEXT + HORIZON, 1).mT
    model = build_transformers_patchtst(width=16, heads=4, hidden=128).to(DEVICE).train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], fused=True)
    for _ in range(2):
        start_time = time.perf_counter()
        for indices in torch.randperm(len(windows), device=DEVICE).split(ROWS):
            batch = windows[indices]
            loss = model(batch[:, :CONTEXT], future_values=batch[:, CONTEXT:]).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
    return time.perf_counter() - start_time


if __name__ == "__main__":
    print({"ours": time_tsformer, "transformers": time_transformers}[sys.argv[1]](sys.argv[2]))
