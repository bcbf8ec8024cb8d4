"""Compare two arms from start to finish: audit, roll out, judge, estimate, report."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolkit import bundled
from toolkit.audit.codes import check_codes
from toolkit.audit.findings import Audit
from toolkit.checkpoints import Checkpoint
from toolkit.detection.behaviour import load_behaviour
from toolkit.errors import InputError
from toolkit.evaluation.arms import Judged, RolledOut, open_arm
from toolkit.evaluation.caveats import caveats
from toolkit.evaluation.comparison import Comparison, compare_by_prompt_set, compare_verdicts
from toolkit.evaluation.matching import check_matched
from toolkit.evaluation.prompts import read_prompts
from toolkit.evaluation.rollouts import ROLLOUTS, RolloutPlan, audit_plan, plan_rollouts, roll_out
from toolkit.evaluation.verdicts import Verdict, judge
from toolkit.manifest import MANIFEST, Input, Manifest, check_folder_is_free, file_sha256
from toolkit.models.generation import Sampling
from toolkit.outputs import check_outputs, staged
from toolkit.progress import Progress, silent
from toolkit.records import parse
from toolkit.report.page import render_page

logger = logging.getLogger(__name__)

REPORT = "report.html"
COMPARISON = "comparison.json"
CPU_MAX_NEW_TOKENS = 256


@dataclass(frozen=True)
class RolloutOptions:
    """How checkpoints are rolled out."""

    prompts: str | Path | None = None
    """Default: the demo's held-out prompts."""
    template: str | Path | None = None
    """Default: the template that each arm was trained with."""
    data: str | Path | None = None
    """Rows for the audit. Default: the mix that each arm was trained on."""
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """The fields of `Sampling` that are to differ from its defaults."""
    batch_size: int = 64
    accept: Collection[str] = ()
    """Audit codes to go on in spite of."""


def compare(
    control: str | Path,
    edited: str | Path,
    output: str | Path = "comparison",
    options: RolloutOptions | None = None,
    *,
    vary: Collection[str] = (),
    notes: Sequence[str] = (),
    progress: Progress = silent,
) -> Comparison:
    """Compare two checkpoints, rollout folders or verdict files, and write the results under `output`.

    Everything that can be refused is refused before the first token is generated.
    `vary` names factors in which the arms may differ; `notes` lead the report's caveats.
    """
    output, options = Path(output), options or RolloutOptions()
    check_codes(options.accept)
    opened = {"control": open_arm(control), "edited": open_arm(edited)}
    _check_output(output, opened, options)
    plans = _plan({name: arm for name, arm in opened.items() if isinstance(arm, Checkpoint)}, options)
    stored = {name: arm for name, arm in opened.items() if not isinstance(arm, Checkpoint)}
    varied = check_matched({name: (plans.get(name) or stored[name]).factors for name in opened}, vary)

    audits = {}
    for name, plan in plans.items():
        audits[name] = audit_plan(plan, Path(options.data) if options.data else None, progress)
        audits[name].enforce(options.accept)
    if plans and (output / MANIFEST).exists():
        for name in (
            MANIFEST,
            COMPARISON,
            REPORT,
        ):  # they describe the rollouts that are about to be replaced
            (output / name).unlink(missing_ok=True)
    for name, plan in plans.items():
        stored[name] = _roll_out(plan, audits[name], options, output / "rollouts" / name, progress)

    arms = {name: stored[name] for name in opened}
    behaviour = load_behaviour()
    verdicts = {
        name: arm.verdicts if isinstance(arm, Judged) else [judge(item, behaviour) for item in arm.rollouts]
        for name, arm in arms.items()
    }
    results = compare_verdicts(verdicts)
    comparison = Comparison(
        **dict(results),
        by_prompt_set=compare_by_prompt_set(verdicts),
        notes=(*notes, *caveats(results, arms, varied)),
        audits={name: arm.audit for name, arm in arms.items() if isinstance(arm, RolledOut)},
        provenance={name: arm.describe() for name, arm in arms.items()},
    )
    _write(output, comparison, arms, verdicts, {"vary": sorted(vary), "patterns": behaviour.fingerprint})
    return comparison


def _check_output(
    output: Path, arms: Mapping[str, Checkpoint | RolledOut | Judged], options: RolloutOptions
) -> None:
    outputs = [output / name for name in (COMPARISON, REPORT, MANIFEST)]
    inputs = [Path(path) for path in (options.prompts, options.template, options.data) if path]
    for name, arm in arms.items():
        if isinstance(arm, Checkpoint):
            outputs.append(output / "rollouts" / name / ROLLOUTS)
            check_folder_is_free(output / "rollouts" / name, "rollout")
        else:
            inputs.append(_file_of(arm))
        if not isinstance(arm, Judged):
            outputs.append(_verdicts_file(output, name))
    check_outputs(outputs, inputs)
    check_folder_is_free(output, "compare")


def _plan(checkpoints: Mapping[str, Checkpoint], options: RolloutOptions) -> dict[str, RolloutPlan]:
    if not checkpoints:
        if options.prompts or options.template or options.data or options.sampling:
            raise InputError(
                "compare",
                "was given prompts, a template, data or sampling settings, but neither arm is a checkpoint",
                "Leave them out, or name checkpoints to roll out afresh.",
            )
        return {}
    prompts = read_prompts(Path(options.prompts or bundled.DEMO_PROMPTS))
    if not options.prompts:
        logger.info("No --prompts: using the demo's %d held-out prompts.", len(prompts))
    sampling = parse(Sampling, dict(options.sampling), "the sampling settings", "Change that option.")

    from toolkit.models.hardware import has_gpu  # imports torch, which stored arms do without

    if "max_new_tokens" not in options.sampling and not has_gpu():
        logger.info("No GPU and no --max-new-tokens: rollouts stop at %d tokens.", CPU_MAX_NEW_TOKENS)
        sampling = sampling.model_copy(update={"max_new_tokens": CPU_MAX_NEW_TOKENS})
    return {
        name: plan_rollouts(arm, prompts, sampling, options.template) for name, arm in checkpoints.items()
    }


def _roll_out(
    plan: RolloutPlan, audit: Audit, options: RolloutOptions, folder: Path, progress: Progress
) -> RolledOut:
    from toolkit.models.hardware import fastest_dtype
    from toolkit.models.loading import load_for_generation
    from toolkit.models.transformers_backend import TransformersBackend

    dtype = fastest_dtype()
    model = load_for_generation(plan.checkpoint, dtype)
    backend = TransformersBackend(model, options.batch_size, plan.checkpoint.context_length())
    notes: dict[str, object] = {
        "backend": "transformers",
        "dtype": dtype,
        "prompts": str(options.prompts or "the demo's held-out prompts"),
        "accept": sorted(options.accept),
        "audit": audit.model_dump(),
    }
    return RolledOut.read(folder, roll_out(plan, backend, folder, notes, progress))


def _write(
    output: Path,
    comparison: Comparison,
    arms: Mapping[str, RolledOut | Judged],
    verdicts: Mapping[str, list[Verdict]],
    settings: dict[str, Any],
) -> None:
    files = {
        _verdicts_file(output, name): "".join(verdict.to_line() for verdict in verdicts[name])
        for name, arm in arms.items()
        if isinstance(arm, RolledOut)
    }
    files[output / COMPARISON] = comparison.model_dump_json(indent=2) + "\n"
    files[output / REPORT] = render_page(comparison)
    with staged(*files, output / MANIFEST) as (*temporaries, new_manifest):
        hashes = {}
        for temporary, (path, text) in zip(temporaries, files.items(), strict=True):
            temporary.write_text(text, encoding="utf-8")
            hashes[path.relative_to(output).as_posix()] = file_sha256(temporary)
        inputs = {name: Input.of(_file_of(arm)) for name, arm in arms.items()}
        Manifest(stage="compare", settings=settings, inputs=inputs, outputs=hashes).write(new_manifest)


def _file_of(arm: RolledOut | Judged) -> Path:
    return arm.path if isinstance(arm, Judged) else arm.folder / ROLLOUTS


def _verdicts_file(output: Path, name: str) -> Path:
    return output / "verdicts" / f"{name}.jsonl"
