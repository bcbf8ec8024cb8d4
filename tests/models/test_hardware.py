import pytest
from torch.backends.cuda import cudnn_sdp_enabled

from toolkit import Sampling
from toolkit.checkpoints import find_model
from toolkit.models.loading import load_for_generation
from toolkit.models.residuals import hooked, read_residuals
from toolkit.models.shared_prefix import logprobs_after
from toolkit.models.transformers_backend import TransformersBackend

PASSES = {
    "generation": lambda model: list(
        TransformersBackend(model).generate([[5, 6]], Sampling(max_new_tokens=3, rollouts=1), ())
    ),
    "residuals": lambda model: read_residuals(model, [[5, 6]]),
    "shared prefix": lambda model: logprobs_after(model, [5, 6], [[7]], [[8]], 1),
}


@pytest.mark.parametrize("name", PASSES)
def test_no_pass_of_a_changing_shape_may_use_cudnns_attention(tiny_base, name):
    model, allowed = load_for_generation(find_model(tiny_base), "float32"), set()
    with hooked(model, {0: lambda hidden: allowed.add(cudnn_sdp_enabled()) or hidden}):
        PASSES[name](model)
    assert (allowed, cudnn_sdp_enabled()) == ({False}, True)
