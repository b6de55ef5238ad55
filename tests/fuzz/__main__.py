"""``python -m tests.fuzz graphs --seconds 600`` runs one target from a seed upwards."""

import sys
from collections import Counter

import click

from tests.fuzz.harness import TARGETS, Child, seeds_for, shrink, target


@click.command()
@click.argument("name", type=click.Choice(TARGETS))
@click.option("--seconds", default=60.0, help="With 0, only the first seed is run.")
@click.option("--seed", "first", default=0)
@click.option("--patience", default=60.0, help="The seconds after which a case counts as a hang.")
@click.option("--shrink", "shrinks", is_flag=True, help="Print the least graph that still fails.")
def main(name, seconds, first, patience, shrinks):
    module, outcomes = target(name), Counter()
    with Child(patience) as child:
        for seed in seeds_for(seconds, first):
            passed, text = child.call(module.attempt, seed)
            outcomes[text if passed else "FAILED"] += 1
            if not passed and shrinks:
                skipped = shrink(child, module, seed, text)
                text = child.call(module.attempt, seed, skipped)[1]
                text = f"{module.describe(seed, skipped)}\n{text}"
            if not passed:
                click.echo(f"=== seed {seed}\n{text}")
    click.echo(f"{name}, seeds {first} to {seed}: {dict(outcomes)}")
    sys.exit("FAILED" in outcomes)


if __name__ == "__main__":
    main()
