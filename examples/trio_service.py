"""An HTTP service under trio, with batching, a deadline, and 503 when it is overloaded.

python examples/trio_service.py
curl 127.0.0.1:8000/scores --json "{\\"features\\": [[$(seq -s, 64)]]}"
"""

from typing import Any

import hypercorn.config
import hypercorn.trio
import ranker
import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import nativert


def application(model: nativert.Model, deadline: float) -> Starlette:
    async def scores(request: Request) -> JSONResponse:
        try:
            feeds = await request.json()
            # At the deadline a waiting request is dropped, and a running one is stopped.
            with trio.fail_after(deadline):
                outputs = await model.run_async(feeds)
        except (nativert.InputError, ValueError) as error:
            return JSONResponse({"detail": str(error)}, 422)
        except nativert.OverloadedError as error:
            return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "1"})
        except trio.TooSlowError:
            return JSONResponse({"detail": f"no answer within {deadline} s"}, 504)
        return JSONResponse({"scores": outputs["scores"].tolist()})

    return Starlette(routes=[Route("/scores", scores, methods=["POST"])])


async def serve(
    address: str = "127.0.0.1:8000",
    deadline: float = 0.25,
    *,
    task_status: Any = trio.TASK_STATUS_IGNORED,
    **options: Any,
) -> None:
    warmup = [{"features": [[0.0] * ranker.FEATURES]}]
    options = {"max_batch": 32, "max_queue": 256, "warmup": warmup, **options}
    async with nativert.open_model(ranker.build(), **options) as model:
        config = hypercorn.config.Config.from_mapping(bind=[address])
        await hypercorn.trio.serve(application(model, deadline), config, task_status=task_status)


if __name__ == "__main__":
    trio.run(serve)
