"""How often the 95% intervals of `learn` cover a planted truth, in registries with the faults of real ones."""

import sys
from functools import partial

from timing import report

import registries as r  # isort: skip

ROWS = {
    "choices stop at treatment": (r.choices_stop, 300),
    "20 clinics": (r.clinics, 300),
    "8 clinics of unequal sizes": (partial(r.clinics, count=8, unequal=True), 300),
    "an uncertain probability": (r.uncertain_probability, 300),
    "a probability that is estimated": (r.unknown_probability, 100),
    "late entry after idle years": (r.late_after_idle_years, 300),
    "late entry with a given belief": (r.late_with_a_belief, 300),
    "late entry in a learned process": (r.late_entry_alive, 300),
    "each result on its action's row": (r.result_after_action, 300),
    "20% of the results unrecorded": (r.unrecorded_results, 200),
    "50% of the results unrecorded": (partial(r.unrecorded_results, share=0.5), 100),
    "a covariate on a price": (r.price_by_covariate, 200),
    "a covariate on a rate": (r.rate_by_covariate, 200),
    "cancer found only by biopsy": (r.found_by_biopsy, 60),
    "the same in 12 clinics, with 20% unrecorded": (partial(r.found_by_biopsy, clinics=12, unrecorded=0.2), 60),
}

for name, (simulation, samples) in ROWS.items():
    if all(words in name for words in sys.argv[1:]):
        mean, truth, covered, poor = r.trials(simulation, range(samples))
        what = f"{name}: {mean:.4g} for {truth:g}, in {samples} samples, {poor:.0%} called poor"
        report(what, 100 * covered, "%", at_least=90, at_most=99)
