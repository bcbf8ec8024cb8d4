"""The CPU's faster layers give what torch's and PEFT's give."""

import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model

from toolkit.models import cpu_layers
from toolkit.models.cpu_layers import speed_up_layers


def stock_and_fast(dtype=torch.float32, bias=False, **settings):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(256, 384, bias), torch.nn.Linear(384, 256, bias)).to(dtype)
    config = LoraConfig(r=4, lora_alpha=12, target_modules=["0", "1"], init_lora_weights=False, **settings)
    stock = get_peft_model(layers, config)
    speed_up_layers(fast := copy.deepcopy(stock))
    return stock, fast


def output_and_gradients(model, dtype=torch.float32):
    torch.manual_seed(1)
    x = torch.randn(2, 5, 256).to(dtype).requires_grad_()
    output = model(x)
    output.square().sum().backward()
    return [output, x.grad, *(each.grad for each in model.parameters() if each.requires_grad)]


def assert_close(ours, theirs, share):
    for one, other in zip(ours, theirs, strict=True):
        assert one.dtype == other.dtype
        assert (one - other).norm() <= share * other.norm()


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bias": True},
        {"lora_dropout": 0.5},
        {"use_rslora": True},
        {"use_dora": True},
        {"bias": True, "lora_bias": True},
    ],
    ids=str,
)
def test_outputs_and_gradients_are_pefts(settings, onednn, monkeypatch):
    if onednn and not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(cpu_layers, "_prefers_onednn", lambda: onednn)
    stock, fast = stock_and_fast(**settings)
    assert_close(output_and_gradients(fast), output_and_gradients(stock), 1e-5)


@pytest.mark.parametrize(("autocast", "share"), [(False, 2**-10), (True, 2**-6)])
def test_in_bfloat16_they_differ_by_rounding(autocast, share):
    with torch.autocast("cpu", enabled=autocast):
        stock, fast = (output_and_gradients(each, torch.bfloat16) for each in stock_and_fast(torch.bfloat16))
    assert_close(fast, stock, share)


def test_a_base_weight_that_is_trained_gets_its_gradient():
    stock, fast = (each.requires_grad_() for each in stock_and_fast())
    assert_close(output_and_gradients(fast), output_and_gradients(stock), 1e-5)


@torch.no_grad()
def test_the_adapter_can_still_be_disabled_and_merged():
    (stock, fast), x = stock_and_fast(), torch.randn(3, 256)
    with stock.disable_adapter(), fast.disable_adapter():
        assert_close([bare := fast(x)], [stock(x)], 1e-5)
    assert not torch.allclose(bare, fast(x), atol=0.01)
    fast.merge_adapter()
    assert_close([fast(x)], [stock(x)], 1e-5)
