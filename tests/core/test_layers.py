import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from tsformer_core import encodings
from tsformer_core.attention import Attention, record_attention
from tsformer_core.blocks import Block
from tsformer_core.context import Context
from tsformer_core.errors import InputError
from tsformer_core.feedforward import FEED_FORWARDS, FeedForward
from tsformer_core.masks import Mask
from tsformer_core.norms import NORMS
from tsformer_core.stacks import Stack, enable_gradient_checkpointing


def copy_attention(module, reference):
    parts = (module.query, module.key, module.value)
    reference.in_proj_weight.data = torch.cat([part.weight for part in parts])
    reference.in_proj_bias.data = torch.cat([part.bias for part in parts])
    reference.out_proj.load_state_dict(module.out.state_dict())


@pytest.mark.parametrize("cross", [False, True])
def test_attention_and_its_weights_equal_torchs(cross):
    module, reference = Attention(16, 4, cross=cross), nn.MultiheadAttention(16, 4, batch_first=True)
    copy_attention(module, reference)
    x = torch.randn(2, 5, 16)
    source = torch.randn(2, 3, 16) if cross else x
    mask = Mask(real=torch.arange(source.size(1)) < torch.tensor([[2], [3]]))
    with record_attention(module) as weights:
        actual = module(x, Context(memory=source, memory_mask=mask) if cross else Context(mask))
    assert_close((actual, *weights), reference(x, source, source, ~mask.real, average_attn_weights=False))


def test_positions_reach_queries_and_keys_but_not_the_values_of_a_wider_memory():
    module = Attention(16, 4, cross=True, memory_dim=24)
    reference = nn.MultiheadAttention(16, 4, kdim=24, vdim=24, batch_first=True)
    reference.q_proj_weight, reference.k_proj_weight, reference.v_proj_weight = (
        x.weight for x in list(module.children())[:3]
    )
    reference.in_proj_bias.data = torch.cat([module.query.bias, module.key.bias, module.value.bias])
    reference.out_proj.load_state_dict(module.out.state_dict())
    (x, query_positions), (memory, key_positions) = torch.randn(2, 3, 5, 16), torch.randn(2, 3, 7, 24)
    context = Context(memory=memory, query_positions=query_positions, key_positions=key_positions)
    assert_close(module(x, context), reference(x + query_positions, memory + key_positions, memory)[0])


def test_rotated_cross_attention_with_qk_norm_depends_on_relative_angles_and_not_on_key_size():
    attention = Attention(16, 2, cross=True, bias=False, qk_norm=NORMS["rms"])
    x, memory, angles = torch.randn(3, 5, 16), torch.randn(3, 7, 16), torch.randn(3, 1, 12, 4)

    def attend(angles):
        rotation, memory_rotation = encodings.build_rotation(angles).split([5, 7], -2)
        return attention(x, Context(rotation=rotation, memory=memory, memory_rotation=memory_rotation))

    expected = attend(angles)
    attention.key.weight.data *= 10
    assert_close(attend(angles + torch.randn(3, 1, 1, 4)), expected, atol=1e-4, rtol=0)
    assert not torch.allclose(attend(0 * angles), expected, atol=1e-2)


@pytest.mark.parametrize("kv_heads", [1, 2])
def test_grouped_queries_equal_full_heads_with_repeated_weights(kv_heads):
    grouped, full = Attention(16, 4, kv_heads), Attention(16, 4)
    repeat = lambda w: w.unflatten(0, (kv_heads, -1)).repeat_interleave(4 // kv_heads, 0).flatten(0, 1)  # noqa: E731
    full.load_state_dict(
        {n: repeat(w) if n.startswith(("key", "value")) else w for n, w in grouped.state_dict().items()}
    )
    x = torch.randn(2, 5, 16)
    assert_close(grouped(x), full(x))


def test_heads_must_divide_the_width():
    with pytest.raises(InputError, match="multiple of heads=3"):
        Attention(16, 3)


@pytest.mark.parametrize("pre_norm", [False, True])
def test_a_block_of_three_sublayers_is_torchs_decoder_layer(pre_norm):
    sublayers = Attention(16, 4), Attention(16, 4, cross=True), FEED_FORWARDS["relu"](16, 32)
    reference = nn.TransformerDecoderLayer(16, 4, 32, dropout=0, batch_first=True, norm_first=pre_norm)
    copy_attention(sublayers[0], reference.self_attn)
    copy_attention(sublayers[1], reference.multihead_attn)
    reference.linear1, reference.linear2 = sublayers[2].up, sublayers[2].down
    x, memory = torch.randn(2, 5, 16), torch.randn(2, 3, 16)
    actual = Block(16, *sublayers, pre_norm=pre_norm)(x, Context(Mask(causal=True), memory=memory))
    assert_close(actual, reference(x, memory, nn.Transformer.generate_square_subsequent_mask(5)))


def test_layer_scale_scales_the_branch():
    layer, x = FeedForward(8, 16), torch.randn(2, 3, 8)
    assert_close(Block(8, layer, layer_scale=0.1)(x), x + 0.1 * layer(F.layer_norm(x, (8,))))


def test_drop_path_drops_whole_samples_in_training_only():
    block, x = Block(8, FeedForward(8, 16), drop_path=0.25), torch.randn(4000, 2, 8)
    dropped, full_output = block(x) - x, block.eval()(x) - x
    kept = dropped.flatten(1).any(1)
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.03) and full_output.all()
    assert_close(dropped[kept], full_output[kept] / 0.75)


def stack(norm="layer", dropout=0.0):
    return Stack(Block(16, Attention(16, 2), FeedForward(16, 32), norm=NORMS[norm], dropout=dropout) for _ in range(2))


def test_the_tail_equals_the_last_tokens_of_the_whole():
    model, x = stack(), torch.randn(2, 7, 16)
    context = {
        "mask": Mask(causal=True, window=4),
        "bias": encodings.build_alibi_bias(2, 7, 7),
        "rotation": encodings.rotary(7, 8),
    }
    assert_close(model(x, Context(**context, tail=2)), model(x, Context(**context))[:, -2:])


@pytest.mark.parametrize("norm", NORMS)
def test_gradient_checkpointing_changes_neither_gradients_nor_statistics(norm):
    results = []
    for checkpointing in (False, True):
        torch.manual_seed(0)
        model, x = stack(norm, dropout=0.2), torch.randn(2, 7, 16)
        if checkpointing:
            enable_gradient_checkpointing(model)
        model(x).square().sum().backward()
        results.append([*(p.grad for p in model.parameters()), *model.buffers()])
    assert_close(*results)


def test_norms_equal_their_formulas():
    x = 3 * torch.randn(4, 5, 8) + 1
    standard = lambda dims: (x - x.mean(dims, True)) / (x.var(dims, correction=0, keepdim=True) + 1e-5).sqrt()  # noqa: E731
    assert_close(NORMS["layer"](8)(x), standard(-1))
    assert_close(NORMS["batch"](8)(x), standard((0, 1)))
    assert_close(NORMS["rms"](8)(x), x / x.square().mean(-1, True).sqrt())


def test_feed_forwards_equal_their_formulas():
    x = torch.randn(3, 8)
    relu, gelu, swiglu = (FEED_FORWARDS[name](8, 16) for name in ("relu", "gelu", "swiglu"))
    assert_close(relu(x), relu.down(relu.up(x).clamp(min=0)))
    assert_close(gelu(x), gelu.down(gelu.up(x) * torch.special.ndtr(gelu.up(x))))
    assert_close(swiglu(x), swiglu.down(swiglu.gate(x) * swiglu.gate(x).sigmoid() * swiglu.up(x)))


@pytest.mark.parametrize("width", [6, 7])
def test_sinusoids_equal_the_papers(width):
    expected = [
        [(math.cos if i % 2 else math.sin)(t / 10_000 ** (i // 2 * 2 / width)) for i in range(width)] for t in range(9)
    ]
    assert_close(encodings.build_sinusoids(9, width), torch.tensor(expected))


def test_learned_positions_are_interpolated_to_another_size():
    line = encodings.LearnedPositions((2,), 1)
    line.table.data = torch.tensor([[0.0], [4.0]])
    assert line(torch.zeros(1, 2, 1)).flatten().tolist() == [0, 4]
    assert line(torch.zeros(1, 4, 1)).flatten().tolist() == [0, 1, 3, 4]


def test_the_relative_bias_depends_on_the_offset_alone():
    bias = encodings.RelativeBias((2, 3), heads=2)
    cells = [(y, x) for y in range(3) for x in range(3)]
    expected = [[bias.table[max(min(a[0] - b[0], 1), -1) + 1, a[1] - b[1] + 2].tolist() for b in cells] for a in cells]
    assert_close(bias((3, 3)), torch.tensor(expected).permute(2, 0, 1))


def test_rope_is_a_complex_rotation():
    x = torch.randn(1, 2, 5, 8)
    angles = torch.arange(5)[:, None] * 10_000 ** (-torch.arange(4) / 4)
    turned = torch.complex(x[..., :4], x[..., 4:]) * torch.exp(1j * angles)
    assert_close(encodings.rotate(x, encodings.rotary(5, 8)), torch.cat([turned.real, turned.imag], -1))


@pytest.mark.parametrize(("heads", "powers"), [(4, [2, 4, 6, 8]), (6, [2, 4, 6, 8, 1, 3])])
def test_alibi_has_the_papers_slopes(heads, powers):
    assert_close(
        encodings.build_alibi_bias(heads, 4, 4)[:, 3],
        -(0.5 ** torch.tensor(powers))[:, None] * torch.tensor([3, 2, 1, 0]),
    )
