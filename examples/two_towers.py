"""A two-tower ranker whose user features come from an awaited look-up, in two ways.

As forks in one graph, the look-up overlaps the item tower inside a single run and a single arena.
As tasks in a nursery, the same pieces are separate runs that their scope can cancel.
"""

import numpy as np
import trio

import nativert

rng = np.random.default_rng(0)
USERS = rng.standard_normal((1000, 32), np.float32)
USER_WEIGHTS = nativert.constant(rng.standard_normal((32, 16), np.float32) / 6)
ITEM_WEIGHTS = nativert.constant(rng.standard_normal((48, 16), np.float32) / 7)


@nativert.op(shape=(32,), dtype=np.float32)
async def look_up(user):
    await trio.sleep(0.02)  # a call to a feature store
    return USERS[user]


def tower(features, weights):
    hidden = np.tanh(features @ weights)
    return hidden / np.sqrt((hidden * hidden).sum(axis=-1, keepdims=True))


@nativert.jit
def rank_with_forks(user, items):
    user_side = nativert.fork(lambda: tower(look_up(user), USER_WEIGHTS))
    item_vectors = tower(items, ITEM_WEIGHTS)
    return item_vectors @ nativert.wait(user_side)


compiled_tower = nativert.jit(tower)


async def rank_with_tasks(user, items):
    vectors = {}

    async def user_side():
        vectors["user"] = await compiled_tower.call_async(await look_up(user), USER_WEIGHTS)

    async def item_side():
        vectors["items"] = await compiled_tower.call_async(items, ITEM_WEIGHTS)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(user_side)
        nursery.start_soon(item_side)
    return vectors["items"] @ vectors["user"]


async def main():
    user, items = np.int64(7), np.random.default_rng(1).standard_normal((500, 48), np.float32)
    for name, rank in ("forks", rank_with_forks.call_async), ("tasks", rank_with_tasks):
        scores = await rank(user, items)
        print(f"{name}: the best items are {np.argsort(-scores)[:5].tolist()}")
        with trio.move_on_after(0.005) as scope:
            await rank(user, items)
        print(f"{name}: with a 5 ms deadline, cancelled = {scope.cancelled_caught}")


if __name__ == "__main__":
    trio.run(main)
