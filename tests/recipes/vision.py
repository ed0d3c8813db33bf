from pathlib import Path

from synthetic import pack_shards
from tsformer_vision import Predictor, ViT
from tsformer_vision.data.shapes import draw_shapes
from tsformer_vision.samples import draw_scenes, write_solid_pairs, write_solids

SMALL_DETECTOR = (
    "embed_dim: 16, encoder_depth: 1, decoder_depth: 2, num_heads: 2, intermediate_size: 16, num_queries: 9"
)


def get_small_options(name, text):
    if name.endswith("detr"):
        backbone = "{class_path: tsformer_vision.ViT, init_args: {image_size: 32, width: 8, depth: 2, heads: 1}}"
        network = ["--model.network.init_args", f"{{{SMALL_DETECTOR}, backbone: {backbone}}}"]
        if name == "deformable_detr":  # a CPU and a GPU would draw different noise
            network += ["--model.network.num_denoising_queries", 0]
        return ["--data.path", draw_scenes(Path("images"), 24, 2, 2), "--data.image_size", 64, *network]
    if name.startswith("point_transformer"):
        clouds = (
            write_solid_pairs(Path("images"), 24, 2, 1) if "segm" in name else write_solids(Path("images"), 4, 1, 1)
        )
        return ["--data.path", clouds, "--data.num_points", 32, "--model.network.embed_dims", "[8, 8]"]
    if name == "restormer":
        return ["--data.path", draw_shapes(Path("images"), 2, 1, 1), "--data.patch_size", 16]
    images = draw_shapes(Path("images"), 8, 2, 2)
    if name.endswith("_imagenet"):
        size = "width: 24, depth: 2" if name.startswith("deit") else "width: 12, depths: [2, 2, 1, 1]"
        network = ["--model.network.init_args", f"{{image_size: 32, {size}}}"]
        return ["--data.path", pack_shards(images), "--data.workers", 0, *network]
    if "distil" not in name:
        return ["--data.path", images]
    teacher = ViT(3, 24, 8, 16, 1, 2)
    teacher.class_names = ["triangle", "square", "circle"]
    Predictor(teacher).save("teacher.ckpt")
    return ["--data.path", images, "--model.teacher", "teacher.ckpt"]
