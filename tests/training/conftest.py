import pytest

from toolkit import load_recipe, train
from toolkit.training.trainer import Trainer


@pytest.fixture
def run(tiny_recipe, tmp_path):
    return lambda name="out", **settings: train(
        load_recipe(tiny_recipe, output_dir=tmp_path / name, **settings)
    )


@pytest.fixture
def steps_seen(monkeypatch):
    """For each step of each run, the ids and labels of its rows as the model gets them."""
    steps, compute_loss, last = [], Trainer.compute_loss, [None]

    def spy(self, model, inputs, **options):
        if last[0] != (self, self.state.global_step):
            last[0] = (self, self.state.global_step)
            steps.append([])
        ids, labels = inputs["input_ids"], inputs["labels"]
        if "attention_mask" in inputs:
            lengths = inputs["attention_mask"].sum(1).tolist()
            assert (labels[inputs["attention_mask"] == 0] == -100).all()
            rows = [(ids[n, :length], labels[n, :length]) for n, length in enumerate(lengths)]
        else:
            starts = (inputs["position_ids"][0] == 0).nonzero()[1:, 0]
            rows = zip(ids[0].tensor_split(starts), labels[0].tensor_split(starts), strict=True)
        steps[-1] += [(own.tolist(), its.tolist()) for own, its in rows if own.any()]  # padding is all 0
        return compute_loss(self, model, inputs, **options)

    monkeypatch.setattr(Trainer, "compute_loss", spy)
    return steps
