"""Generates the entry: a ``METH_FASTCALL`` function that makes a whole steady run.

It returns None, having done nothing, for all that Python has not prepared it for. Everything but
the run itself happens under the GIL, which is what keeps Python's changes to the launcher safe.
"""

from __future__ import annotations

from ctypes import Structure, c_byte, c_int, c_int64, c_void_p

from nativert_executor.native.builder import Definition, Function
from nativert_executor.native.fields import Fields, break_if, return_if
from nativert_executor.native.records import (
    HASH_FACTOR,
    NATIVE_SEATS,
    TOTAL_COST,
    Convention,
    Cursor,
    FrameRecord,
    Launcher,
    Pool,
    Port,
    Result,
    SeatRecord,
    Seats,
    Status,
)
from nativert_executor.native.values import ADDRESS, I8, I32, I64, Pointer, Value


class _Array(Structure):
    """The start of NumPy's ``PyArrayObject``. Every object starts as it does, up to ``type``."""

    _fields_ = (
        ("header", c_byte * (object.__basicsize__ - 8)),
        *(("type", c_void_p), ("data", c_void_p), ("rank", c_int), ("shape", c_void_p)),
        *(("strides", c_void_p), ("base", c_void_p), ("dtype", c_void_p), ("flags", c_int64)),
    )


def definitions() -> list[Definition]:
    checks = (_find_launch, _find_seat, _take_buffers, _end_of, _overlaps, _check_buffers)
    return [write() for write in (*checks, _bind, _run, _attend, _launch, _present, _entry)]


def _items(sequence: Value) -> Pointer:
    return (sequence.points_to(I8) + tuple.__basicsize__).cast(ADDRESS)


def _launcher(f: Function) -> tuple[Fields, Fields]:
    launcher = Fields(Launcher, f.parameters[0])
    return launcher, launcher.follow("pool", Pool)


def _values(launcher: Fields, launch: Value) -> Pointer:
    return launch.points_to(I64) + (launcher["axis_count"] + launcher["symbol_count"] + 1)


def _return_unless_suited(f: Function, pool: Fields, array: Fields, port: Fields) -> None:
    """Checks all but the sizes."""
    return_if(f, array["type"].differs(pool["ndarray"]))
    flags, rank = (array.at(name).cast(I32).load().to(I64) for name in ("flags", "rank"))
    return_if(f, rank.differs(port["rank"]) | (flags & port["flags"]).differs(port["flags"]))
    with f.when(array["dtype"].differs(port["dtype"])):
        is_same = pool.call("PyArray_EquivTypes", I8, array["dtype"], port["dtype"])
        return_if(f, is_same.equals(0))


def _find_launch() -> Definition:
    """The launch that was prepared for arguments like these, or null."""
    f = Function(ADDRESS, ADDRESS, ADDRESS)
    (launcher, pool), arguments = _launcher(f), f.parameters[1].points_to(ADDRESS)
    ports, count = launcher.follow("inputs", Port), launcher["input_count"]
    digest = f.variable(f.integer(0))
    with f.loop(count) as index:
        array, port = Fields(_Array, arguments.load(index)), ports + index
        _return_unless_suited(f, pool, array, port)
        with f.loop(port["rank"]) as axis:
            digest.value = digest.value * HASH_FACTOR + array["shape"].points_to(I64).load(axis)

    found = f.variable(f.constant(ADDRESS, 0))
    with f.loop(launcher["launch_count"]) as index:
        matches = launcher.at("hashes").load(index).equals(digest.value)
        with f.when(matches):
            found.value = launcher.at("launches").load(index)
            f.leave()
    return_if(f, found.value.equals(0))

    launch, place = found.value.points_to(I64), f.variable(f.integer(1))
    with f.loop(count) as index:
        array, port = Fields(_Array, arguments.load(index)), ports + index
        with f.loop(port["rank"]) as axis:
            size = array["shape"].points_to(I64).load(axis)
            return_if(f, size.differs(launch.load(place.value)))
            place.value += 1
        with f.loop(port["length"]) as byte:
            needed = port["value"].points_to(I8).load(byte)
            return_if(f, array["data"].points_to(I8).load(byte).differs(needed))
    f.give(launch.address)
    return f.finish("find_launch")


def _find_seat() -> Definition:
    """The first free seat, if its frame is ready for the newest plan and weights; or -1."""
    f = Function(I64, ADDRESS)
    launcher = Fields(Launcher, f.parameters[0])
    seats = launcher.follow("seats", Seats)
    return_if(f, seats["waiting"].differs(0), -1)
    with f.loop(NATIVE_SEATS) as index:
        seat = Fields(SeatRecord, seats.at("seats").load(index))
        break_if(f, seat.address.equals(0))
        with f.when(seat["busy"].equals(0)):
            frame = Fields(FrameRecord, launcher.at("frames").load(index))
            return_if(f, frame.address.equals(0), -1)
            is_current = frame["stamp"].equals(launcher["stamp"])
            f.give((is_current & frame["mapping"].equals(seat["mapping"])).select(index, -1))
    f.give(-1)
    return f.finish("find_seat")


def _take_buffers() -> Definition:
    """Puts the caller's buffers in the tuple of outputs; 0 unless they are a dict by output."""
    f = Function(I64, ADDRESS, ADDRESS, ADDRESS, ADDRESS)
    (launcher, pool), (keys, buffers, outputs) = _launcher(f), f.parameters[1:]
    return_if(f, buffers.equals(pool["none"]), 1)
    return_if(f, Fields(_Array, buffers)["type"].differs(pool["dict"]), 0)
    known = f.variable(f.integer(0))
    with f.loop(launcher["output_count"]) as index:
        item = pool.call("PyDict_GetItem", ADDRESS, buffers, _items(keys).load(index))
        known.value += item.differs(0).to(I64)
        with f.when(item.differs(0) & item.differs(pool["none"])):
            pool.run("Py_IncRef", item)
            _items(outputs).store(index, item)
    f.give(known.value.equals(pool.call("PyDict_Size", I64, buffers)).to(I64))
    return f.finish("take_buffers")


def _end_of() -> Definition:
    """The address after the last byte of an array that suits a port."""
    f = Function(I64, ADDRESS, ADDRESS)
    array, port = Fields(_Array, f.parameters[0]), Fields(Port, f.parameters[1])
    size = f.variable(port["itemsize"])
    with f.loop(port["rank"]) as axis:
        size.value *= array["shape"].points_to(I64).load(axis)
    f.give(array["data"].to(I64) + size.value)
    return f.finish("end_of")


def _overlaps() -> Definition:
    """Whether a span of bytes meets one of some arrays, which suit their ports or are null."""
    f = Function(I64, I64, I64, ADDRESS, ADDRESS, I64)
    start, end, arrays, ports, count = f.parameters
    with f.loop(count) as index:
        array = Fields(_Array, arrays.points_to(ADDRESS).load(index))
        with f.when(array.address.differs(0)):
            other_end = f.call("end_of", I64, array.address, (Fields(Port, ports) + index).address)
            return_if(f, start.maximum(array["data"].to(I64)) < end.minimum(other_end), 1)
    return f.finish("overlaps")


def _check_buffers() -> Definition:
    """Whether each of the caller's buffers fits its output, and has its memory to itself."""
    f = Function(I64, ADDRESS, ADDRESS, ADDRESS, ADDRESS, ADDRESS)
    (launcher, pool), frame = _launcher(f), Fields(FrameRecord, f.parameters[1])
    launch, arguments, outputs = f.parameters[2], f.parameters[3], _items(f.parameters[4])
    with f.loop(launcher["output_count"]) as index, f.when(outputs.load(index).differs(0)):
        array, port = Fields(_Array, outputs.load(index)), launcher.follow("outputs", Port) + index
        _return_unless_suited(f, pool, array, port)
        shape = _values(launcher, launch) + port["shape"]
        with f.loop(port["rank"]) as axis:
            return_if(f, array["shape"].points_to(I64).load(axis).differs(shape.load(axis)), 0)
        start, end = array["data"].to(I64), f.call("end_of", I64, array.address, port.address)
        inputs = arguments, launcher["inputs"], launcher["input_count"]
        for others in inputs, (outputs.address, launcher["outputs"], index):
            return_if(f, f.call("overlaps", I64, start, end, *others).differs(0), 0)
        with f.loop(frame["weight_count"]) as weight:
            span = frame["weight_spans"].points_to(I64) + 2 * weight
            return_if(f, start.maximum(span.load(0)) < end.minimum(span.load(1)), 0)
    f.give(1)
    return f.finish("check_buffers")


def _bind() -> Definition:
    """Fills a frame for a launch, and the gaps in the tuple of outputs; 0 if there is no memory."""
    f = Function(I64, ADDRESS, ADDRESS, ADDRESS, ADDRESS, ADDRESS)
    (launcher, pool), frame = _launcher(f), Fields(FrameRecord, f.parameters[1])
    launch, arguments = f.parameters[2].points_to(I64), f.parameters[3].points_to(ADDRESS)
    table, values = frame["table"].points_to(ADDRESS), frame["values"].points_to(I64)
    launch.store(0, launch.load() + 1)
    symbols, symbol_count = launch + (launcher["axis_count"] + 1), launcher["symbol_count"]
    with f.loop(symbol_count) as index:
        table.cast(I64).store(launcher["first_symbol"] + index, symbols.load(index))
    with f.loop(launcher["value_count"]) as index:
        values.store(index, symbols.load(symbol_count + index))
    with f.loop(launcher["input_count"]) as index:
        port = launcher.follow("inputs", Port) + index
        table.store(port["slot"], Fields(_Array, arguments.load(index))["data"])
    with f.loop(launcher["output_count"]) as index:
        port, null = launcher.follow("outputs", Port) + index, f.constant(ADDRESS, 0)
        output = _items(f.parameters[4]) + index
        with f.when(output.load().equals(0)):
            pool.run("Py_IncRef", port["dtype"])  # the array takes this reference
            described = (port["dtype"], port["rank"].to(I32), (values + port["shape"]).address)
            rest = (*described, null, null, f.constant(I32, 0), null)
            output.store(0, pool.call("PyArray_NewFromDescr", ADDRESS, pool["ndarray"], *rest))
        with f.when(output.load().equals(0)):
            pool.run("PyErr_Clear")  # Python will try again, and say which output it was
            f.give(0)
        table.store(port["slot"], Fields(_Array, output.load())["data"])
    f.give(1)
    return f.finish("bind_launch")


def _run() -> Definition:
    """Drives a frame until no thread is left in it. It stays paused if a signal handler raised."""
    f = Function(I64, ADDRESS, ADDRESS, I64)
    (launcher, pool), frame = _launcher(f), Fields(FrameRecord, f.parameters[1])
    is_long = frame["values"].points_to(I64).load(TOTAL_COST) > f.parameters[2]
    root, thread = frame.follow("cursors", Cursor), f.variable(f.constant(ADDRESS, 0))
    root["at"], root["end"], frame["cancelled"] = 0, launcher["step_count"], 0
    with f.forever():
        with f.when(is_long):
            thread.value = pool.call("PyEval_SaveThread", ADDRESS)
        status = f.call("drive", I64, pool.address, root.address)
        with f.when(is_long):
            pool.run("PyEval_RestoreThread", thread.value)
        return_if(f, status.equals(Status.DONE), status)
        break_if(f, status.differs(Status.PAUSED))
        break_if(f, pool.call("PyErr_CheckSignals", I32).differs(0))
    thread.value = pool.call("PyEval_SaveThread", ADDRESS)
    f.call("drain", I64, pool.address, frame.address)
    pool.run("PyEval_RestoreThread", thread.value)
    f.give(root["status"])
    return f.finish("run_frame")


def _attend() -> Definition:
    """Calls into Python, with any exception that is set put aside; 0 if one is set afterwards."""
    f = Function(I64, ADDRESS, ADDRESS)
    pool, raised = Fields(Pool, f.parameters[0]), f.array(ADDRESS, 3)
    pool.run("PyErr_Fetch", *((raised + index).address for index in range(3)))
    result = pool.call("PyObject_CallNoArgs", ADDRESS, f.parameters[1])
    pool.run("Py_DecRef", result)
    return_if(f, raised.load().equals(0), result.differs(0).to(I64))
    pool.run("PyErr_Restore", *map(raised.load, range(3)))
    return f.finish("attend")


def _launch() -> Definition:
    """Runs into a tuple. Gives 1, or 0 if nothing was run, or -1 if an exception is set."""
    f = Function(I64, ADDRESS, ADDRESS, ADDRESS, ADDRESS)
    (launcher, pool), convention = _launcher(f), Fields(Convention, f.parameters[1])
    arguments, outputs = f.parameters[2:]
    launch = f.call("find_launch", ADDRESS, launcher.address, arguments)
    return_if(f, launch.equals(0), 0)
    return_if(f, _values(launcher, launch).load(TOTAL_COST) > convention["longest"], 0)
    index = f.call("find_seat", I64, launcher.address)
    return_if(f, index < 0, 0)

    seats = launcher.follow("seats", Seats)
    seat = Fields(SeatRecord, seats.at("seats").load(index))
    frame = Fields(FrameRecord, launcher.at("frames").load(index))
    call = (launcher.address, frame.address, launch, arguments, outputs)
    return_if(f, f.call("check_buffers", I64, *call).equals(0), 0)
    seat["busy"] = 1
    status = f.variable(f.integer(Status.PAUSED))
    bound = f.call("bind_launch", I64, *call)
    with f.when(bound.differs(0)):
        briefest = convention["briefest"]
        status.value = f.call("run_frame", I64, launcher.address, frame.address, briefest)
    root = frame.follow("cursors", Cursor)
    fault = root["fault_step"] << 32 | root["fault"] & 0xFFFFFFFF
    frame["runs"] += bound
    launcher["runs"] += bound
    launcher["credit"] -= 1
    launcher["ran_last"], seat["busy"] = 1, 0

    # From here on the frame may be another thread's, or gone.
    with f.when((launcher["credit"] <= 0) | (seats["waiting"] | seats["chores"]).differs(0)):
        return_if(f, f.call("attend", I64, pool.address, convention["attend"]).equals(0), -1)
    return_if(f, bound.equals(0), 0)
    return_if(f, status.value.equals(Status.PAUSED), -1)
    with f.when(status.value.differs(Status.DONE)):
        number = pool.call("PyLong_FromLongLong", ADDRESS, fault)
        return_if(f, number.equals(0), -1)
        pool.run("PyObject_CallOneArg", convention["fail"], number)  # which always raises
        pool.run("Py_DecRef", number)
        f.give(-1)
    f.give(1)
    return f.finish("launch")


def _present() -> Definition:
    """A new reference to the outputs in the convention's form, or null if an exception is set."""
    f = Function(ADDRESS, ADDRESS, ADDRESS, ADDRESS)
    (launcher, pool), convention = _launcher(f), Fields(Convention, f.parameters[1])
    outputs = f.parameters[2]
    with f.when(convention["result"].differs(Result.DICT)):
        result = f.variable(outputs)
        with f.when(convention["result"].equals(Result.SINGLE)):
            result.value = _items(outputs).load()
        pool.run("Py_IncRef", result.value)
        f.give(result.value)
    named = pool.call("PyDict_New", ADDRESS)
    return_if(f, named.equals(0))
    with f.loop(launcher["output_count"]) as index:
        key, array = _items(convention["output_keys"]).load(index), _items(outputs).load(index)
        with f.when(pool.call("PyDict_SetItem", I32, named, key, array).differs(0)):
            pool.run("Py_DecRef", named)
            f.give()
    f.give(named)
    return f.finish("present")


def _entry() -> Definition:
    """``self`` is a tuple that starts with the array that holds the convention."""
    f = Function(ADDRESS, ADDRESS, ADDRESS, I64)
    owner, given, given_count = f.parameters
    convention = Fields(Convention, Fields(_Array, _items(owner).load())["data"])
    launcher = convention.follow("launcher", Launcher)
    pool, count = launcher.follow("pool", Pool), launcher["input_count"]
    keys, output_keys = convention["input_keys"], convention["output_keys"]
    has_buffers = keys.differs(0) & output_keys.differs(0) & given_count.equals(2)
    null = f.constant(ADDRESS, 0)
    arguments, held, outputs, result = (f.variable(v) for v in (given, null, null, null))
    outcome = f.variable(f.integer(0))
    with f.forever():
        break_if(f, given_count.differs(keys.equals(0).select(count, 1)) & ~has_buffers)
        with f.when(keys.differs(0)):
            feeds = given.points_to(ADDRESS).load()
            break_if(f, Fields(_Array, feeds)["type"].differs(pool["dict"]))
            break_if(f, pool.call("PyDict_Size", I64, feeds).differs(count))
            # Another thread may empty the dict during the run, so a tuple holds the arrays.
            held.value = pool.call("PyTuple_New", ADDRESS, count)
            return_if(f, held.value.equals(0))
            arguments.value = _items(held.value).address
            with f.loop(count) as index:
                found = pool.call("PyDict_GetItem", ADDRESS, feeds, _items(keys).load(index))
                item = found.equals(0).select(pool["none"], found)
                pool.run("Py_IncRef", item)
                _items(held.value).store(index, item)
        outputs.value = pool.call("PyTuple_New", ADDRESS, launcher["output_count"])
        outcome.value = -1
        break_if(f, outputs.value.equals(0))
        outcome.value = 0
        with f.when(has_buffers):
            buffers = (output_keys, given.points_to(ADDRESS).load(1), outputs.value)
            break_if(f, f.call("take_buffers", I64, launcher.address, *buffers).equals(0))
        both = (launcher.address, convention.address)
        outcome.value = f.call("launch", I64, *both, arguments.value, outputs.value)
        with f.when(outcome.value > 0):
            result.value = f.call("present", ADDRESS, *both, outputs.value)
        f.leave()
    pool.run("Py_DecRef", outputs.value)
    pool.run("Py_DecRef", held.value)
    return_if(f, outcome.value.differs(0), result.value)
    pool.run("Py_IncRef", pool["none"])
    f.give(pool["none"])
    return f.finish("entry")
