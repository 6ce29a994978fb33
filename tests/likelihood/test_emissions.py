"""The option misclassified=, and the slots of emissions."""

import numpy as np
import pytest

from memarkov.likelihood.emissions import emission_slots, error_pairs, read_misclassified
from memarkov.likelihood.layout import LayoutBuilder, read
from memarkov.likelihood.structure import declare_structure

STRUCTURE = declare_structure(["well", "ill", "dead"], [], [], ["dead"])


def test_the_parameters_are_the_errors():
    can_show = read_misclassified(STRUCTURE, error_pairs([["ill", "well"]]))
    builder = LayoutBuilder()
    slots = emission_slots(builder, STRUCTURE.names, STRUCTURE.names, can_show)
    layout = builder.build()
    assert list(layout.param_names) == ["e[ill,well]"]
    np.testing.assert_allclose(read(layout.expand([0.1]), slots), [[1, 0, 0], [0.1, 0.9, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (True, "list of"),
        ({"ill": "well"}, "list of"),
        (("ill", "well"), "'ill' is not one"),
        ([], "empty"),
        ([("ill", "sick")], "not among the states"),
        ([("ill", "ill")], "no error"),
        ([("ill", "dead")], "exact_entry="),
        ([("dead", "ill")], "exact_entry="),
    ],
)
def test_bad_pairs_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        read_misclassified(STRUCTURE, error_pairs(given))
