"""The program that serves a worker's requests in a compiler's Python.

Its arguments are the module that does so, and then any packages that are to be hidden from it.
"""

import importlib.util
import os
import pickle
import sys
import threading
import time
from pathlib import Path


def load_tilegate() -> None:
    """Import this very package, without putting the packages beside it, which are another Python's, on the path."""
    spec = importlib.util.spec_from_file_location("tilegate", Path(__file__).parents[2] / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["tilegate"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def die_with(parent: int) -> None:
    """End this process once its parent has gone, even if a faulty kernel is looping."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main() -> None:
    """Answer each request on standard input with a status, and then a value or the reason that there is none."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that nothing which the compiler prints is taken for one
    threading.Thread(target=die_with, args=[os.getppid()], daemon=True).start()
    sys.path[:] = [each for each in sys.path if each != str(Path(__file__).parent)]
    sys.modules.update(dict.fromkeys(sys.argv[2:]))  # type: ignore[arg-type]  # None makes an import fail
    load_tilegate()
    from tilegate.adapters.recordings.journal import brief
    from tilegate.adapters.recordings.wire import Unsupported

    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = "done", getattr(importlib.import_module(sys.argv[1]), function)(*arguments)
        except Unsupported as reason:
            answer = "unsupported", str(reason)
        except Exception as problem:  # a compiler has no base class for its errors
            answer = "raised", brief(problem)
        pickle.dump(answer, answers, protocol=5)
        answers.flush()


if __name__ == "__main__":
    main()
