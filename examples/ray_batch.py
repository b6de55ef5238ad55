"""Batch inference on Ray Data: ``python examples/ray_batch.py MODEL SOURCE DESTINATION``.

SOURCE is Parquet with a column for each of the model's inputs. DESTINATION gets the same rows with
a column for each output. The workers of a node share nativert's disk cache, so one of them
compiles and all of them map the same weights. It needs ``pip install "ray[data]"``.
"""

from pathlib import Path

import click
import numpy as np
import ray

import nativert

Batch = dict[str, np.ndarray]


class Scorer:
    """One for each worker. Ray gives a worker one core, so the model gets one thread."""

    def __init__(self, path: Path) -> None:
        self.model = nativert.load(path, threads=1)

    def __call__(self, batch: Batch) -> Batch:
        # A Parquet column of lists comes as an array of arrays.
        feeds = {info.name: np.stack(batch[info.name]) for info in self.model.inputs}
        return batch | self.model.run(feeds)


@click.command()
@click.argument("model", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("source")
@click.argument("destination")
@click.option("--workers", default=2, show_default=True)
@click.option("--batch-size", default=256, show_default=True)
@click.option("--address", help="A cluster whose nodes all have MODEL. By default, start one here.")
def main(
    model: Path, source: str, destination: str, workers: int, batch_size: int, address: str | None
) -> None:
    """Run MODEL on the rows of SOURCE, and write them with its outputs to DESTINATION."""
    if address:
        ray.init(address)
    else:  # with a core left over for reading and writing
        ray.init("local", num_cpus=workers + 1, include_dashboard=False)
    scored = ray.data.read_parquet(source).map_batches(
        Scorer,
        fn_constructor_args=(model,),
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=1,
    )
    scored.write_parquet(destination)


if __name__ == "__main__":
    main()
