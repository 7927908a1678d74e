"""The docstring of every public op describes each of its parameters."""

import inspect
import re

import pytest

from tensorops.ops import OP_NAMES, Ops

ARGS_SECTION = re.compile(r"^Args:\n((?: +.+\n?)+)", re.MULTILINE)
ARGS_ENTRY = re.compile(r"^ {4}\*{0,2}(\w+): \S", re.MULTILINE)


@pytest.mark.parametrize("name", OP_NAMES)
def test_args_section_lists_the_parameters_in_order(name):
    op = getattr(Ops, name)
    expected = [parameter for parameter in inspect.signature(op).parameters if parameter != "self"]
    section = ARGS_SECTION.search(inspect.getdoc(op))
    assert (ARGS_ENTRY.findall(section[1]) if section else []) == expected
