"""The `EngineClient` of an engine that runs on a thread of this process."""

from collections.abc import Collection, Mapping
from functools import partial
from weakref import WeakValueDictionary

from maskwright.engine.client import OnOutput, RequestId
from maskwright.engine.engine import Abort, Engine
from maskwright.engine.request import Request
from maskwright.engine.scheduling.fairness import RequestShare


class InProcessClient:
    def __init__(self, engine: Engine) -> None:
        self.info = engine.info
        self.lost = engine.lost
        self._engine = engine
        self._aborts: dict[RequestId, Abort] = {}
        self._shares: WeakValueDictionary[int, RequestShare] = WeakValueDictionary()  # its sequences keep each alive

    def submit(self, requests: Mapping[RequestId, Request], on_output: OnOutput) -> None:
        shares = {group: self._shares.setdefault(group, RequestShare()) for group in {each.group for each in requests}}
        entries = [(request, partial(on_output, each), shares[each.group]) for each, request in requests.items()]
        self._aborts.update(zip(requests, self._engine.submit_all(entries), strict=True))

    def abort(self, ids: Collection[RequestId]) -> None:
        for each in ids:
            if abort := self._aborts.pop(each, None):
                abort()

    def check_health(self) -> None:
        self._engine.check_health()

    def close(self) -> None:
        self._engine.shutdown()
