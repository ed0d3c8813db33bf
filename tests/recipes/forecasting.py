from synthetic import write_parquet, write_series
from tsformer.forecasting import PatchTST
from tsformer_core.io.checkpoints import Checkpoint


def get_small_options(name, text):
    options = ["--data.batch_size", 4]
    if "load_network" in text:
        Checkpoint("forecasting", PatchTST(48, 26, 12, 12), {}).save("encoder.pt")
        options += ["--model.network.path", "encoder.pt"]
    if name != "pretrain":
        options += ["--data.path", write_parquet() if "parquet" in name else write_series(7000)]
    return options
