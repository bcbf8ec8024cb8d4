"""The stage of a study that finds the stock phrases of its training rows, or of another mix."""

from pathlib import Path
from typing import Any

from toolkit.data.mix import Mix
from toolkit.data.provenance import input_of
from toolkit.progress import Progress
from toolkit.study.data_stages import StudyData
from toolkit.study.sections import Phrases
from toolkit.study.stage import Forecast, LedgerStep, Stage
from toolkit.study.study_file import Study

FOLDER = "phrases"


class FindPhrases(LedgerStep):
    def __init__(self, data: StudyData, options: Phrases, *, is_sampled: bool) -> None:
        super().__init__(data.root, data.root / FOLDER, data.samples if is_sampled else ())
        self.data, self.options, self.is_sampled = data, options, is_sampled

    @property
    def mix(self) -> Mix:
        return self.data.mix if self.is_sampled else self.data.source

    def ingredients(self) -> Any:
        return [input_of(self.mix).sha256, self.data.reading, self.options.model_dump(exclude={"data"})]

    def make(self, progress: Progress) -> None:
        from toolkit.phrases.discovery.run import find_phrases  # SciPy is slow to import

        data = self.data
        workers, overwrite = data.edit.workers, data.overwrite
        find_phrases(
            self.mix, self.output, self.options, workers=workers, overwrite=overwrite, progress=progress
        )


def phrases_stages(study: Study, folder: Path, overwrite: bool) -> list[Stage]:
    """The stage, if the study asks for it."""
    options = study.phrases
    if options is None:
        return []
    settings = options.data or study.data
    assert settings is not None  # a study with neither is refused
    data = StudyData(study, settings, folder, overwrite)
    step = FindPhrases(data, options, is_sampled=options.data is None and bool(data.samples))

    def forecast(due: list[Path], changing: set[Path]) -> Forecast:
        return Forecast(f"stock phrases of {'the sample' if step.is_sampled else data.source.name}")

    return [Stage.of("phrases", [step], forecast)]
