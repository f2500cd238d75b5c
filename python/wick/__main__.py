"""Starts the `wick` command, a program that pip installs in this folder."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "wick"), ["wick", *sys.argv[1:]])


if __name__ == "__main__":
    main()
