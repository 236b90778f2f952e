"""The `oarlock` command."""

import signal
import sys

from . import _native


def main() -> None:
    """Runs the command line of this process, and exits with its status."""
    # Python's handler only leaves a note for the interpreter, which does not run until the command ends.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Started with `-m`, members of a cluster would import an `oarlock` in the working directory.
    program = [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}; import oarlock.__main__ as m; m.main()"]
    sys.exit(_native.command(program, sys.argv[1:]))


if __name__ == "__main__":
    main()
