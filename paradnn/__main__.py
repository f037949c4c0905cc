"""The `paradnn` command. It imports next to nothing until Ctrl-C is taken care of."""

import os
import signal
import sys


def main() -> None:
    interrupted = False

    def interrupt(number: int, frame: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        from paradnn import cli

        cli.main()
    except SystemExit:
        raise
    except BaseException:
        # A library that is interrupted while it is imported may raise something else.
        if not interrupted:
            raise
        print("Interrupted.", file=sys.stderr, flush=True)
        os._exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
