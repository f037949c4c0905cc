"""The platforms and chips that `predict` and `recommend` are asked about, and their prices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from paradnn.api.common import Runs, announce, flattened, listed, open_runs
from paradnn.api.sides import check_prices
from paradnn.errors import InputError, RunError, one_each
from paradnn.estimation.notes import Note
from paradnn.estimation.predict import predict_variants
from paradnn.estimation.question import Question
from paradnn.estimation.recorded import recorded_passes
from paradnn.hardware.catalogue import Chip
from paradnn.hardware.chip_names import chip_called, chips_called, find_chip, find_chips
from paradnn.store.results import Results
from paradnn.table.rows import to_table
from paradnn.text.estimates import note_sentences
from paradnn.units import SECONDS_PER_HOUR
from paradnn.workers.counting import counting


@dataclass(frozen=True)
class Candidates:
    """The platforms of some runs, and the chips to estimate."""

    results: Results
    table: pd.DataFrame
    chips: list[Chip]
    # In dollars per hour: of a whole platform, or of one chip.
    prices: dict[str, float]

    @classmethod
    def open(
        cls, runs: Iterable[Runs], on: str | Iterable[str], prices: Mapping[str, float] | None
    ) -> "Candidates":
        chips, paths = find_chips(listed(on)), flattened(runs)
        if not (chips or paths):
            raise InputError(
                "Name a run to predict from, or a chip to estimate with --on, such as --on T4. "
                "`paradnn hardware` lists the chips."
            )
        results = open_runs(paths) if paths else Results([], [])
        names = [platform.name for platform in results.platforms]
        given = ((_full_name(name, names, chips), price) for name, price in (prices or {}).items())
        spelt_out = one_each(given, "--price")
        checked = check_prices(spelt_out, [*names, *(chip.name for chip in chips)])
        return cls(results, to_table(results.platforms), chips, checked)

    def predict(self, question: Question) -> tuple[pd.DataFrame, list[str]]:
        """With the notes, such as each model's error. Those also go to standard error."""
        if self.table.empty and not self.chips:
            raise RunError(
                "The runs hold no records to learn from. To measure some, run: paradnn run core"
            )
        passes = recorded_passes(self.results.platforms)
        with counting(announce, question.extra_ids) as costs_of:
            predicted, notes = predict_variants(self.table, passes, question, costs_of, self.chips)
        sentences = announce_notes(notes)
        predicted["examples_per_dollar"] = (
            predicted["examples_per_second"] * SECONDS_PER_HOUR / self.dollars_per_hour(predicted)
        )
        return predicted, sentences

    def dollars_per_hour(self, predicted: pd.DataFrame) -> pd.Series:
        """A chip's price holds for each chip that a variant uses, on a platform that has it too."""
        hardware = self.table.drop_duplicates("platform").set_index("platform")["hardware"]
        chips = {name: chip.name for name, kind in hardware.items() if (chip := chip_called(kind))}
        chips |= {n: c.name for c in self.chips for n in (c.name, f"{c.name} (estimated)")}
        per_chip = predicted["platform"].map(chips).map(self.prices).astype(float)
        own = {name: price for name, price in self.prices.items() if name in hardware}
        whole = predicted["platform"].map(own).astype(float)
        return whole.fillna(per_chip * np.ceil(predicted["chips"]))


def announce_notes(notes: Iterable[Note]) -> list[str]:
    """Their sentences, which also go to standard error."""
    sentences = note_sentences(notes)
    for sentence in sentences:
        announce(sentence)
    return sentences


def _full_name(name: str, platforms: list[str], chips: list[Chip]) -> str:
    """A price may use the same short name as --on."""
    if name.lower() in map(str.lower, platforms):
        return name
    matches = [chip for chip in chips_called(name) if chip in chips]
    if len(matches) > 1:
        return find_chip(name, "--price").name
    return matches[0].name if matches else name
