"""The example that uses the executor alone."""

import runpy


def test_the_example_goes_through_three_states_twice(request, capsys):
    runpy.run_path(request.config.rootpath / "examples/executor_by_hand.py", run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[2] for line in lines] == ["waiting", "allocating", "running"] * 2
    assert lines[-1].endswith(f"{512 * 257 * 4:,} bytes, {512 * 257 * 4:,} live")
