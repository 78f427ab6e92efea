import pytest
from pydantic import BaseModel, field_validator

from tilegate.errors import Rejected
from tilegate.util import toml
from tilegate.util.validation import validate


class Sizes(BaseModel):
    cores: int
    tiles: list[int]

    @field_validator("cores")
    @classmethod
    def _is_even(cls, cores):
        if cores % 2:
            raise ValueError("must be even")
        return cores


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("cores = 2".encode("utf-16"), "The file is not UTF-8"),
        (b"cores =\n", "The file is not valid TOML: .*line 1"),
        (b"\xef\xbb\xbfcores = 3\ntiles = [1, 'x']", r"The file is wrong at cores: must be even; tiles\.1: Input"),
    ],
)
def test_a_wrong_file_is_rejected_with_the_cause(content, words):
    with pytest.raises(Rejected, match=words):
        validate(Sizes, toml.parse(content, "The file"), "The file")
