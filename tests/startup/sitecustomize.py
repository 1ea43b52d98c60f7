"""Runs first in each Python process that the tests start. Such a process does little but import.

Importing torch makes about a million objects that all stay alive, and the garbage collector would otherwise
look through them again and again, and once more at the exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
