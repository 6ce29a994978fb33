"""Writing files safely, and reading files that are damaged or foreign."""

import io
import json
import math  # noqa: F401
import os
import stat
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import scipy  # noqa: F401
from numpy import log  # noqa: F401
from scipy import special  # noqa: F401
from scipy.special import expit  # noqa: F401
from scipy.stats import norm  # noqa: F401

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows

PANEL = long_panel(long_frame(mixed_rows(40)))
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture(scope="module")
def fit():
    return mm.RegressionTPM(PANEL, "np.abs(x)").fit()


def as_bytes(fit):
    file = io.BytesIO()
    fit.save(file)
    return file.getvalue()


def parts(fit):
    """A saved fit's header and its other arrays."""
    arrays = dict(np.load(io.BytesIO(as_bytes(fit))))
    return arrays.pop("header").tobytes().decode(), arrays


def archive(header, arrays):
    file = io.BytesIO()
    np.savez(file, header=np.frombuffer(header.encode(), dtype=np.uint8), **arrays)
    return io.BytesIO(file.getvalue())


@posix
@pytest.mark.parametrize("exists", [True, False])
def test_a_save_that_runs_out_of_room_changes_nothing(fit, tmp_path, exists):
    import resource

    before = {"fit": b"the earlier file"} if exists else {}
    for name, data in before.items():
        (tmp_path / name).write_bytes(data)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            fit.save(tmp_path / "fit")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_interrupted_save_changes_nothing(fit, tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    path = tmp_path / "fit"
    path.write_bytes(b"the earlier file")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit.save(path)
    assert path.read_bytes() == b"the earlier file"
    assert list(tmp_path.iterdir()) == [path]


@posix
def test_saving_keeps_links_and_permissions(fit, tmp_path):
    path = tmp_path / ("long name " * 25)
    fit.save(str(path))
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode

    path.write_bytes(b"the earlier file")
    path.chmod(0o640)
    link = tmp_path / "link"
    link.symlink_to(path.name)
    fit.save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert mm.load(path).llf == fit.llf
    assert len(list(tmp_path.iterdir())) == 3


@posix
def test_a_pipe_is_written_to_and_stays_a_pipe(fit, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        fit.save(pipe)
        assert mm.load(io.BytesIO(reader.read())).llf == fit.llf
    assert pipe.is_fifo()


def test_a_read_only_file_is_not_replaced(fit, tmp_path, monkeypatch):
    path = tmp_path / "fit"
    path.write_bytes(b"the earlier file")
    # An administrator may write to any file, whatever its mode.
    monkeypatch.setattr(os, "access", lambda *args: False)
    with pytest.raises(PermissionError, match="read-only"):
        fit.save(path)
    assert path.read_bytes() == b"the earlier file"


def test_a_wrong_path_is_not_called_damage(fit, tmp_path):
    with pytest.raises(FileNotFoundError, match="results"):
        fit.save(tmp_path / "absent" / "results")
    with pytest.raises(FileNotFoundError, match="results"):
        mm.load(tmp_path / "results")


def test_a_file_with_a_wrong_byte_is_refused_or_unharmed(fit):
    data = as_bytes(fit)
    header, arrays = parts(fit)
    refusals = []
    for position in range(0, len(data), 23):
        damaged = bytearray(data)
        damaged[position] ^= 0x55
        try:
            loaded = mm.load(io.BytesIO(damaged))
        except ValueError as error:
            refusals.append(str(error))
        else:
            np.testing.assert_equal(parts(loaded), (header, arrays))
    assert len(refusals) > len(data) / 23 / 2
    assert all("not a whole file" in message for message in refusals)


def test_a_file_that_lacks_some_bytes_is_refused(fit, tmp_path):
    data = as_bytes(fit)
    for cut in range(0, len(data) - 40, 401):
        for damaged in (data[:cut], data[:cut] + data[cut + 40 :]):
            (tmp_path / "fit").write_bytes(damaged)
            with pytest.raises(ValueError, match="not a whole file"):
                mm.load(tmp_path / "fit")


def test_a_damaged_shape_does_not_shorten_an_array():
    fit = mm.MarkovChain(mm.Panel.from_wide(mixed_rows(1500, 6))).fit()
    data = archive(*parts(fit)).getvalue()
    assert b"(9000,)" in data
    with pytest.raises(ValueError, match="not a whole file"):
        mm.load(io.BytesIO(data.replace(b"(9000,)", b"(1000,)")))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"memarkov"', '"another"'),
        ('"format_version": ', '"format_version": "one", "was": '),
        ('"content"', '"contents"'),
        ('"content": ', '"content": [1], "was": '),
        ('"layout": {', '"lay": {'),
        ('"clock": {', '"clock": {"sundial": 1, '),
        ('"$frame"', '"$picture"'),
        ('"layout": "long"', '"layout": "tall"'),
        ('"names": [', '"names": ["one too many", '),
        ('"n_states"', '"states"'),
        ('"regression"', '"unknown kind"'),
        ('"llf": ', '"ll": '),
        ('"nobs": ', '"n": '),
        ('"panel": ', '"table": '),
        ('"point": {"$array": ', '"point": {"$array": 99'),
        ('"point": {"$array": 0}', '"point": "text"'),
        ('"point": {"$array": 0}', '"point": null'),
        ('"nobs": 40', '"nobs": "40"'),
    ],
)
def test_a_header_of_the_wrong_shape_is_refused(fit, old, new):
    header, arrays = parts(fit)
    assert old in header
    with pytest.raises(ValueError, match="not a whole file"):
        mm.load(archive(header.replace(old, new), arrays))


@pytest.mark.parametrize("header", ["[]", "null", "{}", "", "[" * 5000], ids=len)
def test_a_foreign_header_is_refused(header):
    with pytest.raises(ValueError, match="not a whole file"):
        mm.load(archive(header, {}))


def test_an_archive_that_lacks_an_array_is_refused(fit):
    header, arrays = parts(fit)
    for absent in arrays:
        with pytest.raises(ValueError, match="not a whole file"):
            mm.load(archive(header, {name: array for name, array in arrays.items() if name != absent}))
    other = io.BytesIO()
    with zipfile.ZipFile(other, "w") as file:
        file.writestr("header", "text")
    with pytest.raises(ValueError, match="not a whole file"):
        mm.load(other)


def test_the_header_is_strict_json():
    edges = [-np.inf, 0.0, np.inf]
    cut = mm.RegressionTPM(PANEL, "pd.cut(x, edges)", namespace={"edges": edges}).fit()
    nonparametric = mm.NonparametricMixture(PANEL).fit()
    for fit in (cut, nonparametric):
        constants = []
        json.loads(parts(fit)[0], parse_constant=constants.append)
        assert constants == []
    assert mm.load(io.BytesIO(as_bytes(cut))).model.design.namespace["edges"] == edges
    assert np.isnan(mm.load(io.BytesIO(as_bytes(nonparametric))).df_model)


LOADER = """
import sys
import memarkov as mm

mm.load(sys.argv[1])
before = set(sys.modules)
for path in sys.argv[2:]:
    mm.load(path)
print(sorted(set(sys.modules) - before))
print(mm.load(sys.argv[1]).logpmf().sum())
"""


def test_loading_imports_nothing_that_a_file_names_and_needs_no_imports_from_the_user(tmp_path):
    formula = (
        "log(z + 1) + I(math.pi * np.abs(x)) + pd.cut(x, [-9, 0, 9])"
        " + I(special.expit(x) + expit(t) + norm.cdf(x) + scipy.special.erf(x))"
    )
    fit = mm.RegressionTPM(PANEL, formula).fit()
    header, arrays = parts(fit)
    headers = [header]
    changes = {
        '"module": "math"': '"module": "scipy.io"',
        '"module": "scipy", "member": null': '"module": "scipy", "member": "signal"',
    }
    for old, new in changes.items():
        assert old in header
        headers.append(header.replace(old, new))
    paths = [tmp_path / str(number) for number in range(len(headers))]
    for path, text in zip(paths, headers, strict=True):
        path.write_bytes(archive(text, arrays).getvalue())
    # A new process has none of this module's names, and none of the modules that other tests import.
    environment = os.environ | {"PYTHONPATH": os.path.dirname(mm.__path__[0])}
    command = [sys.executable, "-c", LOADER, *paths]
    imported, total = subprocess.check_output(command, env=environment, cwd=tmp_path, text=True).splitlines()
    assert imported == "[]"
    assert float(total) == pytest.approx(fit.llf)
