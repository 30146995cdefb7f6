"""Tests that plain pytest passes on a GPU. With ptxsan the second one fails.

pytest --ptxsan test_scale.py
"""

import numpy as np
from nvrtc_app import load, scale


def test_whole_array():
    x = np.ones(1000, np.float32)
    scale(load(), x, 1000)
    assert (x == 2).all()


def test_one_too_many():
    x = np.ones(1000, np.float32)
    scale(load(), x, 1001)
    assert (x == 2).all()


def test_half():
    x = np.ones(1000, np.float32)
    scale(load(), x, 500)
    assert x.sum() == 1500
