"""Where a warning points."""

import sys
from itertools import takewhile
from traceback import walk_stack


def user_stacklevel() -> int:
    """The `stacklevel` at which the caller's warning names the user's own line of code."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe(1)))
    return 1 + len(list(takewhile(lambda name: name.startswith("widemargin."), modules)))
