"""How a platform's records correct the steps of a plan."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from paradnn.estimation.datasheet.estimate import chip_of_platform
from paradnn.estimation.notes import Learned, Note
from paradnn.estimation.plans.figures import Correction, Site
from paradnn.estimation.predict import predict_variants
from paradnn.estimation.question import Question
from paradnn.estimation.recorded import CostsOf, Passes
from paradnn.estimation.workloads import log_estimates
from paradnn.spec.variant import Variant
from paradnn.table.axes import commonest, finished


def site_of(records: pd.DataFrame, passes: Passes, costs_of: CostsOf, notes: list[Note]) -> Site:
    """A tuned step is taken to miss its estimate by as much as our own step does there."""

    def correct(steps: Sequence[Variant]) -> Correction:
        rows, learned = predict_variants(records, passes, Question(steps), costs_of)
        notes.extend(note for note in learned if isinstance(note, Learned))
        rows = rows.assign(
            factor=rows["step_seconds"] / np.exp(log_estimates(rows)),
            margin=np.log(rows["step_seconds_high"] / rows["step_seconds"]),
        )
        # A step that the platform ran in another dtype or on other devices gets the factor of that.
        by_id = rows.drop_duplicates("variant_id").set_index("variant_id")
        own = by_id.loc[[step.id for step in steps]]
        is_extrapolated = own["extrapolated"].isin([True]).to_numpy()
        return Correction(own["factor"].to_numpy(), own["margin"].to_numpy(), is_extrapolated)

    ran = finished(records) if len(finished(records)) else records
    dtype = commonest(ran["dtype"]) or "float32"
    counts = tuple(sorted({int(count) for count in ran["devices"].fillna(1)}))
    return Site(records["platform"].iloc[0], chip_of_platform(records), dtype, counts, correct)
