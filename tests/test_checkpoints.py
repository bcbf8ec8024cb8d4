import json
import shutil

import pytest

from toolkit.checkpoints import find_checkpoint, find_model
from toolkit.errors import InputError


def test_a_hub_id_is_pinned_to_a_commit(smol):
    assert len(smol.commit) == 40
    assert find_checkpoint(f"{smol.name}@main") == smol


def test_pickled_weights_do_not_count(tiny_base, tmp_path):
    shutil.copy(tiny_base / "config.json", tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(InputError, match="pickled weights are never loaded"):
        find_model(tmp_path)


def test_an_adapter_whose_base_has_moved_says_where_to_fix_that(tmp_path):
    (tmp_path / "adapter_config.json").write_text(
        json.dumps({"base_model_name_or_path": str(tmp_path / "gone")})
    )
    with pytest.raises(InputError, match=r"adapter_config.json: its base model .*gone does not exist"):
        find_model(tmp_path)
