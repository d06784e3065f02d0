import jax
import numpy as np
import pytest

from jaxsurr import validation


@pytest.mark.parametrize("value", [3, 3.0, np.int32(3), np.float32(3), np.array(3)])
def test_whole_numbers_are_integers(value):
    assert validation.validate_integer(value, "n") == 3
    assert type(validation.validate_integer(value, "n")) is int


@pytest.mark.parametrize("value", [0, -1, 2.5, np.nan, np.inf, True, "3", None, [3]])
def test_non_integers_are_rejected(value):
    with pytest.raises((TypeError, ValueError), match="count must be an integer"):
        validation.validate_integer(value, "count")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([1, np.nan], r"NaN at index \[1\]"),
        ([1, None], "NaN"),
        (np.ma.array([1, 2], mask=[0, 1]), "NaN"),
        ([[1], [1, 2]], "real numbers"),
        (["1"], "real numbers"),
        ([1j], "real numbers"),
    ],
)
def test_bad_arrays_name_the_argument_and_the_cause(value, cause):
    with pytest.raises(ValueError, match=f"^y must .*{cause}"):
        validation.as_finite_array(value, "y")


def test_an_option_is_not_confused_with_an_equal_number():
    with pytest.raises(ValueError, match="flag must be one of True, 'auto', not 1"):
        validation.validate_option(1, "flag", (True, "auto"))


def test_32_bit_mode_is_refused():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="64-bit"):
        validation.require_x64()
