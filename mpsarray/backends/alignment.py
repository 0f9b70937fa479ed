"""The forward recursion of CTC (Graves et al., 2006), in any namespace `xp`."""

from __future__ import annotations

import math
from typing import Any

from mpsarray.backends.protocol import Array


def ctc_walk(xp: Any, blanks: Array, emissions: Array, repeats: Array) -> tuple[Array, Array]:
    """The log-probabilities of arriving at the blank before each label, and at each label.

    Arrays are `(time, label, sample)`. The first result has one more time and label.
    """
    on_label, never = xp.full_like(emissions[0], -math.inf), xp.full_like(blanks[:1], -math.inf)
    to_blanks, to_labels = [xp.concatenate([xp.zeros_like(never), on_label])], []
    on_blank = to_blank = to_blanks[0]
    for blank, emission in zip(blanks, emissions, strict=True):
        # A label is reached as the blank before it is, unless that blank must part two equal ones.
        to_labels.append(xp.logaddexp(on_label, xp.where(repeats, on_blank[:-1], to_blank[:-1])))
        on_blank, on_label = to_blank + blank, to_labels[-1] + emission
        to_blanks.append(to_blank := xp.logaddexp(on_blank, xp.concatenate([never, on_label])))
    return xp.stack(to_blanks), xp.stack(to_labels)
