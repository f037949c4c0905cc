"""Names that fit a sentence, for the processors whose own names are long."""

import re
from collections import Counter
from collections.abc import Iterable

# As a run names a CPU: "Intel(R) Xeon(R) Processor @ 2.80GHz (family 6 model 106, 2 cores) #2".
_CPU = re.compile(
    r"(?P<model>.+) \((?:(?P<generation>[^(),]+), )?(?P<cores>\d+ cores?)\)(?P<rest>.*)"
)
_FILLER = re.compile(r"\((?:R|TM)\)|\b(?:Intel|AMD|CPU|Processor|\d+-Core)\b")
_CLOCK = re.compile(r"@ *(\d+\.\d+) *GHz")


def short_names(names: Iterable[str]) -> dict[str, str]:
    """`Xeon 2.8 GHz, 2 cores`. Names that would become the same keep what tells them apart."""
    short = {name: _shortened(name, with_generation=False) for name in names}
    for longer in (lambda name: _shortened(name, with_generation=True), str):
        uses = Counter(short.values())
        short = {name: longer(name) if uses[each] > 1 else each for name, each in short.items()}
    return short


def _shortened(name: str, with_generation: bool) -> str:
    if not (found := _CPU.fullmatch(name)):
        return name
    model = _CLOCK.sub(lambda clock: f"{float(clock[1]):g} GHz", _FILLER.sub("", found["model"]))
    words = [*model.split(), found["generation"] if with_generation else None]
    return f"{' '.join(filter(None, words)) or found['model']}, {found['cores']}{found['rest']}"
