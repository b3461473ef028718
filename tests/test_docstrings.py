"""Every public name has a docstring that stands alone, and its example runs."""

import doctest
import inspect
import re
from typing import NoReturn

import pytest

import fboost
import numpyro_fboost
import pyro_fboost

EITHER = "  # or pyro_fboost"


def public(module):
    """Each name's object, and the members that we ourselves give a class."""
    for name in module.__all__:
        yield name, (thing := getattr(module, name))
        for owner in getattr(thing, "__mro__", ()):
            for key in vars(owner) if "fboost" in owner.__module__ else ():
                member = getattr(thing, key, None)
                ours = inspect.isroutine(member) or isinstance(member, property)
                if ours and not key.startswith("_") and ".core." not in owner.__module__:
                    yield f"{name}.{key}", member


NAMES = {"pyro": dict(public(pyro_fboost)), "numpyro": dict(public(numpyro_fboost))}


@pytest.mark.parametrize("library", NAMES)
def test_each_docstring_names_its_arguments_and_its_result(library):
    for name, thing in NAMES[library].items():
        text = thing.__doc__
        assert text, name
        if inspect.isroutine(thing):
            signature = inspect.signature(thing)
            shared = fboost.distribution.BoostedDistributionBase.fit.__doc__ * (
                "those of `fit`" in text
            )
            for argument in signature.parameters:
                assert argument.startswith(("self", "_")) or f"{argument}:" in text + shared, name
            assert "Returns:" in text or signature.return_annotation in (None, NoReturn), name
        assert ">>>" in text or "." in name, name


def examples():
    for library, names in NAMES.items():
        for name, thing in names.items():
            text = thing.__doc__ or ""
            if library == "pyro" and EITHER in text:
                text = text.replace("numpyro", "pyro")
            if ">>>" in text and not (library == "pyro" and re.search(r">>>.*numpyro", text)):
                # Compiling makes NumPyro's several times as slow.
                marks = [pytest.mark.slow] * (library == "numpyro")
                yield pytest.param(text, id=f"{library}-{name}", marks=marks)


@pytest.mark.parametrize("text", list(examples()))
def test_each_example_runs(text):
    example = doctest.DocTestParser().get_doctest(text, {}, "example", None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed
