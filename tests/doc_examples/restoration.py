from tsformer_vision import RestorationPredictor, Restormer

SMALL = {"finetune": "--time-limit 1 --image-size 16"}


def write_files():
    RestorationPredictor(Restormer(4, (1, 1), (1, 1), 0, 1)).save("denoiser.ckpt")
