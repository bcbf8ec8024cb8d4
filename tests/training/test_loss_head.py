import pytest

from tests.helpers import same_weights
from toolkit.training import trainer
from toolkit.training.trainer import Trainer


@pytest.mark.parametrize("architecture", trainer.PLAIN_ARCHITECTURES)
def test_the_cpu_head_gives_the_losses_metrics_and_gradients_of_trls(
    run, tiny_models, monkeypatch, architecture
):
    logged, log, calls, apply = [], Trainer.log, [], trainer._LogProbs.apply
    monkeypatch.setattr(
        Trainer, "log", lambda self, logs, *rest: log(self, logs, *rest) or logged.append(logs)
    )
    monkeypatch.setattr(trainer._LogProbs, "apply", lambda *given: calls.append(1) or apply(*given))
    settings = {
        "model_name_or_path": tiny_models(architecture),
        "optim": "sgd",
        "learning_rate": 1.0,
        "max_steps": 2,
    }
    ours = run("ours", **settings)
    monkeypatch.setattr(trainer, "PLAIN_ARCHITECTURES", ())
    theirs = run("theirs", **settings)
    assert len(calls) == 2
    assert same_weights(ours, theirs, 1e-6)
    for name in ("loss", "grad_norm", "entropy", "mean_token_accuracy"):
        assert logged[1][name] == pytest.approx(logged[4][name], rel=1e-4)
