from pathlib import Path

from tiny_models import save_smolvlm
from tsformer.multimodal.samples import write_paired_scenes, write_pairs, write_questions


def write_files():
    save_smolvlm("HuggingFaceTB/SmolVLM-256M-Instruct")
    write_questions(Path("questions"), 4, 2, 2)
    write_pairs(Path("pairs"), 2, 1, 1)
    write_paired_scenes(Path("scenes"), 4, 1, 1)
