"""The `tfkiln` command of a wheel, and `python -m tfkiln`."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    package = Path(__file__).parent.resolve()
    # A wheel has the program inside the package, and a prefix has it beside lib/python3.N/site-packages.
    program = (package if (package / "bin").is_dir() else package.parents[3]) / "bin/tfkiln"
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    os.execv(program, ["tfkiln", *sys.argv[1:]])


if __name__ == "__main__":
    main()
