"""The settings of `toolkit phrases`."""

from pydantic import StrictInt

from toolkit.records import Record
from toolkit.settings import Names, setting

PACK_SIZE = 10


class PhraseOptions(Record):
    """How to look for the phrases that set a mix's sources apart."""

    top: StrictInt = setting(20, "Most phrases to list for each source.", ge=1)
    sources: Names = setting(
        (),
        "Source whose phrases to look for. It is still compared with all the others. Default: each of the "
        "largest sources.",
        "NAME",
        "--source",
    )
    fdr: float = setting(0.01, "False discovery rate of the test on held-out rows.", gt=0, le=0.5)
    sample_mb: float = setting(
        60, "Megabytes of text to look for phrases in. Memory and time grow with it.", "MB", gt=0, le=2000
    )
    seed: StrictInt = setting(0, "Random seed of that sample, and of its two halves.", ge=0)
