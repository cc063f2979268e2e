"""The heaviest tests run smaller by default, so that the suite is quick. CI runs them in full."""

import os


def scaled(quick, full):
    return full if os.environ.get("FULL_SIZE") else quick
