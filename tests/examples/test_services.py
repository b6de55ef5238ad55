"""Both services answer over loopback, and give 422, 503 and 504 when they should."""

import socket
import threading
from contextlib import asynccontextmanager
from functools import partial

import httpx
import onnx.reference
import pytest
import trio
import uvicorn

from tests.model.models import Gate, assert_close, normal


@asynccontextmanager
async def trio_service(module, deadline, **options):
    async with trio.open_nursery() as nursery:
        (url,) = await nursery.start(partial(module.serve, "127.0.0.1:0", deadline, **options))
        yield url
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def fastapi_service(module, deadline, **options):
    config = uvicorn.Config(module.application(deadline, **options), log_level="error")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(config)
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await trio.to_thread.run_sync(thread.join)


@pytest.mark.parametrize("service", [trio_service, fastapi_service])
async def test_a_service_answers_sheds_load_and_keeps_deadlines(example, service):
    gate, features, codes = Gate(), normal(3, 64), []
    reference = onnx.reference.ReferenceEvaluator(example("ranker").build())
    async with (
        service(example(service.__name__), 1.0, threads=1, max_queue=1, observer=gate) as url,
        httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client,
    ):

        async def post(rows=features):
            response = await client.post("/scores", json={"features": rows.tolist()})
            codes.append(response.status_code)
            return response.json()

        assert_close((await post())["scores"], reference.run(None, {"features": features})[0])
        assert "got shape [3, 5]" in (await post(features[:, :5]))["detail"]
        gate.shut()
        async with trio.open_nursery() as nursery:
            for _ in range(3):  # one runs, one waits until its deadline, and one is refused
                nursery.start_soon(post)
            while 504 not in codes:
                await trio.sleep(0.01)
            gate.opened.set()
        await post()
    assert codes == [200, 422, 503, 504, 504, 200]
