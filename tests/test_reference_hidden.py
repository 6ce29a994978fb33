"""Hidden chains on real panels, against the best values that an independent search found."""

import pytest

import memarkov as mm


def panel_of(name, read):
    if name == "marijuana":
        return mm.Panel.from_wide(read(name), freq_weights="freq")
    if name == "union":
        return mm.Panel.from_long(read("wagepan_union"), "union", unit="nr", time="year")
    if name == "cav":
        visits = read(name).assign(visit=lambda frame: frame.groupby("PTNUM").cumcount())
        return mm.Panel.from_long(visits, "state", unit="PTNUM", time="visit")
    first, last = {"mvad": ("Sep.93", "Jun.99"), "biofam": ("a15", "a30")}[name]
    return mm.Panel.from_wide(read(name).loc[:, first:last])


@pytest.mark.parametrize(
    ("name", "n_hidden", "value"),
    [
        ("marijuana", 2, -697.697595),
        ("marijuana", 3, -658.592408),
        ("union", 2, -1619.558829),
        ("mvad", 4, -20823.817793),
        ("biofam", 5, -13876.414937),
        # Here two hidden states show the same, as the phases of one spell.
        ("biofam", 7, -12499.502),
        ("biofam", 8, -12155.416),
        # Here a rival peak lies one unit lower.
        ("cav", 5, -1806.486),
    ],
)
def test_the_default_search_reaches_the_best_value(name, n_hidden, value, read_reference):
    fit = mm.HiddenMarkovChain(panel_of(name, read_reference), n_hidden).fit()
    assert fit.converged and fit.llf > value - 0.01
