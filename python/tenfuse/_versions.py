"""tenfuse needs private parts of PyTorch, which any release may change. A failure then says so."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tenfuse._core import Error, __version__

TESTED_PYTORCH = (2, 14)


def mismatch() -> str | None:
    """Advice, if the PyTorch in this process is not the one that was tested."""
    found = str(getattr(sys.modules.get("torch"), "__version__", ""))
    release = tuple(map(int, re.findall(r"\d+", found)[:2]))
    if not release or release == TESTED_PYTORCH:
        return None
    tested, age = "{}.{}".format(*TESTED_PYTORCH), "newer" if release > TESTED_PYTORCH else "older"
    return (
        f"PyTorch {found} is {age} than {tested}, which tenfuse {__version__} was tested with; "
        f"{'upgrade tenfuse, or ' if age == 'newer' else ''}install 'torch=={tested}.*'"
    )


def blame(error: BaseException) -> None:
    """Raises `Error` if a name that another PyTorch lacks may be the cause. Any other failure gets a note."""
    if not (advice := mismatch()) or advice in str(error) or advice in getattr(error, "__notes__", ()):
        return
    if isinstance(error, ImportError | AttributeError):
        raise Error(f"{error}. {advice}") from error
    error.add_note(advice)


@contextlib.contextmanager
def using_pytorch() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        blame(error)
        raise


def backend(*args: Any, **kwargs: Any) -> Callable[..., Any]:
    """The entry point of `torch.compile`. It is here since importing the back end may be what fails."""
    with using_pytorch():
        from tenfuse import _backend

        return _backend.backend(*args, **kwargs)
