"""The stage of a study that traces the stock phrases of one model's rollouts to the training data."""

from pathlib import Path
from typing import Any

import msgspec

from toolkit.data.mix import Mix
from toolkit.data.provenance import input_of
from toolkit.detection.behaviour import load_behaviour
from toolkit.evaluation.rollouts.record import ROLLOUTS
from toolkit.manifest import file_sha256
from toolkit.phrases.tracing.report import RESULTS
from toolkit.phrases.tracing.results import TraceResult
from toolkit.phrases.tracing.run import trace, trace_store
from toolkit.phrases.tracing.settings import TraceOptions
from toolkit.phrases.words import checked_phrase
from toolkit.progress import Progress
from toolkit.steps import Loss
from toolkit.study.data_stages import StudyData
from toolkit.study.evaluation_stages import Evaluation
from toolkit.study.sections import Tracing
from toolkit.study.stage import Forecast, LedgerStep, Stage
from toolkit.study.study_file import Study

FOLDER = "trace"


class Trace(LedgerStep):
    """Writes the page in `trace/`. It opens the mixes at once, so that a wrong path stops the study early."""

    def __init__(
        self, study: Study, section: Tracing, evaluation: Evaluation, root: Path, overwrite: bool
    ) -> None:
        self.model = section.model or next(iter(study.arms or study.checkpoints))
        cell = study.cell(self.model, next(iter(study.conditions)))
        self.rollouts = [folder for folder, job in evaluation.jobs.items() if job.cell == cell]
        chosen = section.model_dump(include=set(TraceOptions.model_fields), exclude_unset=True)
        self.options, self.workers, self.overwrite = TraceOptions(**chosen), study.edit.workers, overwrite
        for phrase in self.options.phrases:
            checked_phrase(phrase, "trace.phrases")
        self.pack = load_behaviour(self.options.behaviour) if self.options.behaviour else None
        self.given = {name: StudyData(study, data, root).source for name, data in section.mixes.items()}
        self.trained_on = StudyData(study, study.data, root).for_arm(self.model) if study.data else None
        samples = self.trained_on.samples if self.trained_on else []
        super().__init__(root, root / FOLDER, [*self.rollouts, *samples])

    @property
    def mixes(self) -> dict[str, Mix]:
        return self.given or ({"training": self.trained_on.mix} if self.trained_on else {})

    def ingredients(self) -> Any:
        mixes = [
            [name, input_of(mix).sha256, mix.text_fields, mix.source_field, mix.allow_bad_lines]
            for name, mix in self.mixes.items()
        ]
        options = self.options.model_dump() | {"behaviour": self.pack and self.pack.fingerprint}
        return [mixes, [file_sha256(folder / ROLLOUTS) for folder in self.rollouts], options]

    def loss(self) -> Loss | None:
        store = trace_store(self.output)
        store.check()
        return store.foreign()

    def make(self, progress: Progress) -> None:
        shared: dict[str, Any] = {"workers": self.workers, "overwrite": self.overwrite, "progress": progress}
        trace(self.mixes, self.rollouts, self.output, options=self.options, **shared)

    def result(self) -> TraceResult:
        return msgspec.json.decode((self.output / RESULTS).read_bytes(), type=TraceResult)

    @property
    def stage(self) -> Stage:
        work = f"phrases of {self.model} in {', '.join(self.given) or 'its training rows'}"
        return Stage.of("trace", [self], lambda due, changing: Forecast(work))
