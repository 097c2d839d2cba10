"""What is public, found from the package itself, so that a new model reaches the reference and its tests unasked."""

import inspect
import typing

import pyport
from pyport.registry import MODELS
from pyport.testing import assert_matches_r


def _exported():
    return [getattr(pyport, name) for name in dir(pyport)]


def models():
    return [getattr(pyport, name) for name in MODELS]


def other_functions():
    return [own for own in _exported() if inspect.isfunction(own) and own.__name__ not in MODELS] + [assert_matches_r]


def exceptions():
    """Each comes after the one that it derives from."""
    found = [own for own in _exported() if inspect.isclass(own) and issubclass(own, Exception)]
    return sorted(found, key=lambda own: [base.__name__ for base in reversed(own.__mro__) if base in found])


def members(cls):
    """Return the methods and properties that pyport gives a class, by name. A fit's shared ones are left to `Fit`."""
    owners = [base for base in cls.__mro__ if _is_pyports(base) and (base is cls or base is not pyport.Fit)]
    return {
        name: member
        for owner in reversed(owners)
        for name, member in vars(owner).items()
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
    }


def _is_pyports(value):
    return inspect.isclass(value) and value.__module__.startswith("pyport.")


def returned_classes(function):
    """Return those of pyport's classes that the function is declared to return."""
    annotation = inspect.signature(function).return_annotation
    return [own for own in (annotation, *typing.get_args(annotation)) if _is_pyports(own)]


def result_classes():
    """Return every class that a public function returns, or a method of such a class."""
    found = {pyport.Fit, pyport.Table}
    pending = [*models(), *other_functions(), *members(pyport.Fit).values()]
    while pending:
        member = pending.pop()
        for cls in returned_classes(getattr(member, "fget", member)):
            if cls not in found:
                found.add(cls)
                pending += members(cls).values()
    return sorted(found, key=lambda cls: cls.__name__)
