"""Each job of each program gives PyTorch's results under the alias. See `suite.py`.

LIBRARIES_SETTINGS is "all", or names of settings, in place of those that each program lists.
"""

import os
import pickle

import numpy as np
import pytest

from tests.libraries.suite import PROGRAMS, SETTINGS, run

ASKED = os.environ.get("LIBRARIES_SETTINGS", "").replace("all", " ".join(SETTINGS)).split()


def compare(ours, theirs, tolerance, where):
    if isinstance(theirs, dict | list):
        assert type(ours) is type(theirs) and len(ours) == len(theirs), where
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            compare(ours[key], theirs[key], tolerance, f"{where}[{key!r}]")
    elif isinstance(theirs, float | np.ndarray) and np.asarray(theirs).dtype.kind in "fc":
        assert np.shape(ours) == np.shape(theirs), where
        scale = np.abs(np.nan_to_num(theirs, posinf=0, neginf=0)).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=where)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=where, strict=True)


@pytest.fixture(scope="module")
def read(request, tmp_path_factory):
    """Reads a job's result, having run all the selected jobs of its program."""
    tests = [t.callspec.params for t in request.session.items if t.module is request.module]
    folders, errors = {}, {}

    def read_result(program, setting, job, file):
        if program not in folders:
            folder = folders[program] = tmp_path_factory.mktemp(program.name)
            own = [test for test in tests if test["program"] is program]
            for each in [*dict.fromkeys(test["setting"] for test in own), "pytorch"]:
                jobs = dict.fromkeys(t["job"] for t in own if each in (t["setting"], "pytorch"))
                errors[program, each] = run(program, each, jobs, folder).stderr[-6000:]
        path = folders[program] / setting / job / file
        if not path.exists():
            pytest.fail(f"{setting} ended early:\n{errors[program, setting]}", pytrace=False)
        outcome, value = pickle.loads(path.read_bytes())
        if outcome == "raised":
            pytest.fail(f"{setting} raised:\n{value}", pytrace=False)
        return value

    return read_result


@pytest.mark.parametrize(
    ("program", "job", "setting"),
    [
        pytest.param(p, job, s, id=f"{p.name}-{job}-{s}", marks=pytest.mark.xdist_group(p.name))
        for p in PROGRAMS
        for job in p.jobs
        for s in ASKED or p.settings
    ],
)
def test_a_job_matches_pytorch(read, program, job, setting):
    name = job.partition("-")[0]
    tolerance = program.tolerances.get(name, 1e-4)
    for file in ["result", "loaded"] if name in program.loads else ["result"]:
        ours, theirs = (read(program, each, job, file) for each in (setting, "pytorch"))
        assert theirs is not None, "the job returns nothing"
        compare(ours, theirs, tolerance, file)
