"""Run each payment once, with idem.

This module has `once`, flows, and the handler for idem's questions and events. The middleware
is in `idem.wsgi` and `idem.asgi`, the ledger's write in `idem.sqltx`, and the caller's side in
`idem.client`.
"""

from ._flow import Flow
from ._guard import Request
from ._handler import Event, Handler
from ._http import Response
from ._idem import Idem
from ._outcome import Outcome, Standing
from ._problem import IdemError
from ._result import Declined, NoEffect, NotNow, Pending, Question
from ._run import Run, RunStopped
from ._worker import Worker

__all__ = [
    "Declined", "Event", "Flow", "Handler", "Idem", "IdemError", "NoEffect", "NotNow", "Outcome", "Pending",
    "Question", "Request", "Response", "Run", "RunStopped", "Standing", "Worker",
]
