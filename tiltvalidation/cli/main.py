"""The entry point: runs one command, and turns its outcome into an exit status."""

import atexit
import contextlib
import ctypes
import gc
import io
import os
import sys
import traceback
from typing import Optional, Sequence

from tiltvalidation.core.errors import InputError

CHECK_FAILED, BAD_INPUT, CRASHED, INTERRUPTED, PIPE_CLOSED = 1, 2, 3, 130, 141


def run_program() -> None:
    """Run the process's own command line, and end the process with its status.

    When memory runs out, OpenBLAS calls C's exit(1), which Python cannot catch. So C's exit is made to end the process
    with the status of a crash, and the true status leaves by another way, once Python has done its own tidying up.
    """
    status = CRASHED

    @atexit.register
    def leave() -> None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        os._exit(status)

    if os.name == "posix":
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(CRASHED), None)
    try:
        status = main()
    except SystemExit as stop:  # as from argparse, after --help or a wrong flag
        status = stop.code if isinstance(stop.code, int) else CRASHED if stop.code else 0


def main(arguments: Optional[Sequence[str]] = None) -> int:
    """Run a command line, by default the process's own.

    With --check, status 1 is a verdict. Python exits with 1 after any uncaught error, so every error is caught here.
    """
    try:
        return _run(arguments)
    except BrokenPipeError:  # as when `head` has read enough
        return PIPE_CLOSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except (InputError, OSError) as error:
        return _fail(BAD_INPUT, str(error))
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        return _fail(BAD_INPUT, f"There is not enough memory{detail}: bin the maps or images, or ask for more memory.")
    except Exception:
        return _fail(CRASHED, f"The program failed. Please report this, with the command.\n{traceback.format_exc()}")


def _run(arguments: Optional[Sequence[str]]) -> int:
    # The jobs share out their own threads, and idle BLAS threads spin. BLAS reads this only before numpy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # at the default, a tenth of a report's time goes to collections that free nothing
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    from tiltvalidation.cli.parser import build_parser  # here, so that a broken installation is caught too

    args = build_parser().parse_args(arguments)
    passed = args.run(args)
    print(end="", flush=True)  # so that a closed pipe or a full disk is noticed here
    return CHECK_FAILED if getattr(args, "check", False) and not passed else 0


def _fail(status: int, message: str) -> int:
    with contextlib.suppress(OSError, ValueError):  # the log may be closed, or on the disk that is full
        print(f"tiltvalidation: {message.rstrip()}", file=sys.stderr)
    return status
