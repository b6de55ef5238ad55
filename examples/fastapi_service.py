"""A FastAPI service under asyncio, with batching, a deadline, and 503 when it is overloaded.

python examples/fastapi_service.py
curl 127.0.0.1:8000/scores --json "{\\"features\\": [[$(seq -s, 64)]]}"
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import ranker
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel

import nativert


class Candidates(BaseModel):
    features: list[list[float]]


def application(deadline: float = 0.25, **options: Any) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, nativert.Model]]:
        example = {"features": [[0.0] * ranker.FEATURES]}
        chosen = {"max_batch": 32, "max_queue": 256, "warmup": [example]} | options
        async with nativert.open_model(ranker.build(), **chosen) as model:
            yield {"model": model}

    app = FastAPI(lifespan=lifespan)

    @app.post("/scores")
    async def scores(candidates: Candidates, request: Request) -> dict[str, list[float]]:
        try:
            async with asyncio.timeout(deadline):
                result = await request.state.model.call_async(candidates.features)
        except nativert.InputError as error:
            raise HTTPException(422, str(error)) from error
        except nativert.OverloadedError as error:
            raise HTTPException(503, str(error), {"Retry-After": "1"}) from error
        except TimeoutError as error:
            raise HTTPException(504, f"no answer within {deadline} s") from error
        return {"scores": result.tolist()}

    return app


if __name__ == "__main__":
    uvicorn.run(application(), host="127.0.0.1", port=8000)
