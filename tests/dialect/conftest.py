"""A syntax tree has up to a million nodes, which the garbage collector would otherwise walk often as it grows."""

import gc

import pytest


@pytest.fixture(autouse=True)
def collect_seldom():
    usual = gc.get_threshold()
    gc.set_threshold(1_000_000, 0, 0)
    yield
    gc.set_threshold(*usual)
