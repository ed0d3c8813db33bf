from pathlib import Path

import synthetic
import tsformer
from tsformer.multimodal import VisionLanguageModel, VisionLanguagePredictor
from tsformer.multimodal.samples import write_paired_scenes, write_pairs, write_questions
from tsformer.text import Decoder
from tsformer_vision import ViT


def get_small_options(name, text):
    if name.startswith("fusion"):
        data = (
            write_pairs(Path("pairs"), 11, 1, 1) if name == "fusion" else write_paired_scenes(Path("pairs"), 32, 2, 2)
        )
        backbone = "--model.network" if name == "fusion" else "--model.network.backbone"
        return ["--data.path", data, "--data.batch_size", 4, f"{backbone}.modality_dropout", 0]
    options = ["--data.path", write_questions(Path("questions"), 32, 2, 2), "--data.batch_size", 4]
    if name == "llava_lora":
        language_model = Decoder(width=16, depth=1)
        language_model.set_vocabulary(synthetic.vocabulary())
        VisionLanguagePredictor(VisionLanguageModel(ViT(3, 16, 8, 16, 1, 2), language_model)).save("projector.ckpt")
        options += ["--model.network.name", "projector.ckpt"]
    return options


def run_job(kind, checkpoint):
    if kind == "vision-language":
        return [tsformer.generate(checkpoint, "What shape is it?", image="questions/test/0000.png", max_tokens=3)]
    return (
        tsformer.detect(checkpoint, "pairs", threshold=0)
        if kind == "pair-detection"
        else tsformer.classify(checkpoint, "pairs")
    )
