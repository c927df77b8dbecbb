import json
from pathlib import Path

import numpy as np
import pytest

from depute.choose.samples import settings_of
from depute.choose.workload import workload
from depute.cli import compare, main
from tests.support.colours import COLOURS, classifier, paint
from tests.support.pages import Tags


@pytest.fixture(autouse=True)
def models(depute, monkeypatch):
    monkeypatch.setattr(compare, "_SECONDS_OF_TIMING", 0.01)
    Path("a.tflite").write_bytes(classifier())
    Path("negated.tflite").write_bytes(classifier(np.eye(3) * -6))
    paint(Path("photos"), {f"{i}/x.png": name for i, name in enumerate(COLOURS)})


def test_a_failure_with_a_damaged_picture_and_a_page(capsys):
    Path("photos/0/damaged.png").write_bytes(b"no picture")
    Path("labels.txt").write_text("<script>red\ngreen\nblue")
    words = "compare a.tflite negated.tflite --data photos --labels labels.txt --delegate reference"
    with pytest.raises(SystemExit, match=r"^1$"):
        main([*words.split(), "--json", "--html", "page.html"])
    out, err = capsys.readouterr()
    result, page = json.loads(out), Tags(Path("page.html").read_text("utf-8"))
    assert (result["a"]["accuracy"], result["b"]["accuracy"], result["inputs"]) == (1, 0, 3)
    assert "damaged.png" in err and "damaged.png" in result["skipped"][0]["file"]
    assert [link[:16] for link in page.links] == ["data:image/jpeg;"] * 3
    assert "<script>red" in page.text and page.tags.count("script") == 1


def test_one_model_on_two_delegates(depute):
    text = depute("compare", "a.tflite", "--delegate", "simd", "--data", "photos", "--min-share", 1)
    assert text.startswith("a.tflite: simd against reference") and text.endswith("\npassed\n")


@pytest.mark.slow
def test_a_delegate_in_a_child_process():
    from depute.choose.comparison.comparing import compare
    from depute.choose.comparison.limits import Limits
    from tests.support.delegates import Picky

    arguments = dict(data="photos", limits=Limits(max_error=1e-4), seconds=0.01)
    result = compare("a.tflite", delegates=Picky(), **arguments).comparison
    assert result.passed and result.b.delegate == "picky" and result.b.latency


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "nothing to compare"),
        ("a.tflite --data nowhere", "nowhere: No such file"),
        ("a.tflite --max-drop 5", "--max-drop is from 0 to 1"),
        ("a.tflite --max-size big", "--max-size is written as"),
        ("a.tflite --std 0", "std cannot be 0"),
        ("shapes.tflite --delegate reference", "a.tflite and shapes.tflite: their outputs do not"),
    ],
)
def test_bad_input(depute, words, cause):
    assert cause in depute.error("compare", "a.tflite", *words.split())


def test_a_mean_and_std_reach_given_and_seeded_pictures():
    settings = settings_of((100, 40, 0), 20)
    (given,) = workload("a.tflite", None, None, "photos/0/x.png", settings).samples[0].values()
    (seeded,) = workload("a.tflite", None, None, None, settings).samples[0].values()
    assert given[0, 0, 0].tolist() == [5, 0, 2]
    assert -5 <= seeded[..., 0].min() < -4 and 7 < seeded[..., 0].max() <= 7.75


@pytest.mark.parametrize("command", ["check", "bench", "tune"])
def test_the_other_commands_take_a_mean_and_std(depute, command):
    words = command, "a.tflite", "--input", "star.png", "--mean", "1,2", "--std", "3"
    assert "one for each of 3 channels" in depute.error(*words)
