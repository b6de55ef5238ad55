"""`load` and `open_model`."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from nativert.cache.folder import Folder
from nativert.cache.shelf import open_shelf
from nativert.frontends.files import Storage
from nativert.frontends.source import Source
from nativert.model import formats
from nativert.model.forking import postponing_forks
from nativert.model.loaded import LoadedModel
from nativert.model.options import Keywords, Options
from nativert.model.references import Origin
from nativert.model.stateful import StatefulModel
from nativert_executor import Cancellation, Planner, checkpoint, to_thread
from nativert_executor.loops import TRIO, current_loop


def load(source: str | os.PathLike[str] | bytes | Any, **options: Unpack[Keywords]) -> LoadedModel:
    """Reads and checks a model. It is compiled at its first call, or here if given ``warmup``.

    Args:
        source: The path or the bytes of an ONNX or ``.pt2`` file, told apart by content. An open
            binary file, an ``onnx.ModelProto`` or a ``torch.export.ExportedProgram`` will also do.
        options: As in `nativert.model.options.Options`.

    Raises:
        ModelError: The file is missing, damaged or not a model.
        UnsupportedError: It needs operators that nativert lacks. All of them are listed.
    """
    return build(source, Options.parse(options))


def build(given: Any, options: Options) -> LoadedModel:
    """`load`, for options that have been parsed."""
    model = _read(given, options, None)
    try:
        model._warm_up()
    except BaseException:
        model.close()
        raise
    return model


def _read(given: Any, options: Options, planner: Planner | None) -> LoadedModel:
    if isinstance(given, Source):
        name, source, origin, shelf = "the model", given, None, None
    else:
        content = formats.content_of(given)
        storage, origin = Storage(content), Origin.of(content)
        read = partial(formats.read, storage, host_ops=options.host_ops)
        folder = Folder.chosen() if options.cache else None
        with postponing_forks():  # the first model of a format imports its front end
            source, shelf = open_shelf(folder, storage, read, options.host_ops)
        name = content.name if isinstance(content, Path) else "the model"
    if options.seed is None:
        options = replace(options, seed=source.seed)
    kind = StatefulModel if source.state else LoadedModel
    return kind(name, source, options, planner=planner, origin=origin, shelf=shelf)


@asynccontextmanager
async def open_model(
    source: str | os.PathLike[str] | bytes | Any, **options: Unpack[Keywords]
) -> AsyncIterator[LoadedModel]:
    """`load` on another thread, as an ``async with`` block for trio or asyncio.

    Under trio, the memory planner is a task of the block. Leaving it cancels the model's requests
    and waits for them, so no task or run is left behind. Cancelling its start stops ``warmup``.
    """
    parsed, cancellation = Options.parse(options), Cancellation()

    def stop_warming() -> bool:
        cancellation.cancel()
        return False

    await checkpoint()
    async with _planner() as planner:
        model = await to_thread(lambda: _read(source, parsed, planner))
        async with model:
            await to_thread(lambda: model._warm_up(cancellation), stop_warming)
            yield model


@asynccontextmanager
async def _planner() -> AsyncIterator[Planner | None]:
    if current_loop() is not TRIO:
        yield None
        return
    import trio

    planner, failure = Planner(), None
    async with trio.open_nursery() as nursery:
        await nursery.start(planner.run)
        try:
            yield planner
        except BaseException as error:
            failure = error  # raised outside, or the nursery would wrap it in a group
        nursery.cancel_scope.cancel()
    if failure is not None:
        try:
            raise failure
        finally:
            del failure
