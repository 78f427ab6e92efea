import re
from importlib.resources import files

import pytest

import tilegate
from tests.support.chips import quantised_block
from tests.support.processes import EXAMPLES
from tilegate import targets
from tilegate.errors import Rejected

TINY = files("tilegate.targets").joinpath("tiny.toml").read_text()


def edited(old, new):
    assert old in TINY
    return TINY.replace(old, new).encode()


def test_a_users_own_tiers_need_no_code(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(b"\xef\xbb\xbf" + edited("UB", "SRAM").replace(b"\n", b"\r\n"))
    report = tilegate.check(EXAMPLES / "convnet.onnx", target=path).report
    assert report.verdict == "passed" and report.runs[0].peak_bytes["SRAM"] > 0


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [("cores = 2", "cores = 0", "cores"), ("cores = 2", "coers = 2", "coers"), ("cores = 2", "cores = ", "line")],
)
def test_a_wrong_file_names_the_key(old, new, named):
    with pytest.raises(Rejected, match=named):
        targets.parse(edited(old, new))


def test_a_missing_file_is_not_taken_for_a_built_in_name_whatever_the_case_of_its_suffix(tmp_path):
    with pytest.raises(Rejected, match=r"Cannot read .*MINE\.TOML"):
        targets.load(str(tmp_path / "MINE.TOML"))


def test_a_graph_that_cannot_fit_says_which_tensor_which_tier_and_by_how_much():
    small = targets.parse(edited("8_192", "64"))
    report = tilegate.check(EXAMPLES / "attention.onnx", target=small).report
    assert report.verdict == "rejected"
    assert re.search(r"needs [\d,]+ bytes of UB.* has 64.*[\d,]+ too few.*Largest", report.summary), report.summary


def test_a_chip_may_have_no_cube_two_vector_units_and_its_own_names():
    chip = targets.load(EXAMPLES / "targets" / "dsp.toml")
    report = tilegate.check(quantised_block(), target=chip).report
    assert (report.verdict, report.placement.host, report.target.off_chip) == ("passed", [], "FLASH"), report.summary
    assert report.runs[0].macs_by_unit == {"mac": {"int8": 4 * 30 * 27}}
    assert set(report.runs[0].moved_bytes) == {"FLASH->TCM", "TCM->FLASH"}  # it is all one kernel
    assert report.runs[0].busy_cycles["ALU"] and report.runs[0].busy_cycles["MAC"]


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"neg", ', '"negate", ', r"vector.runs.0.ops.0"),
        ('"int8", ', '"i8", ', "'i8' is no dtype"),
        ('"int16*int8"', '"int16*s8"', "'s8' is no dtype"),
        ('left = "UB"', 'left = "SRAM"', "SRAM"),
    ],
)
def test_a_wrong_table_of_ops_names_the_key(old, new, named):
    text = files("tilegate.targets").joinpath("edge-int8.toml").read_text()
    assert old in text
    with pytest.raises(Rejected, match=named):
        targets.parse(text.replace(old, new).encode())
