"""Running many fits at once within one budget of threads."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from sklearn import config_context, get_config
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

# With this many tasks a thread, the threads that idle at the end cost little.
TASKS_A_THREAD = 4


def run_within(
    budget: int, work: Callable[[Task, int], Result], batches: Sequence[Sequence[Task]]
) -> Iterator[Result]:
    """Yield `work(task, threads)` for each task in order. A batch holds tasks of like cost.

    Threads, not processes: the learners release the GIL, and no data or model is copied.
    """
    # Groups and weights are routed by keyword, which scikit-learn's own routing would refuse.
    config = get_config() | {"enable_metadata_routing": False}
    pools = ThreadpoolController()
    openmp, blas = pools.select(user_api="openmp"), pools.select(user_api="blas")

    def run(task: Task, threads: int) -> Result:
        with config_context(**config), openmp.limit(limits=threads):  # both hold for one thread
            return work(task, threads)

    for wave in _waves(batches, budget):
        workers = min(budget, len(wave))
        shares = [budget // workers] * len(wave)
        with _whole_process(blas, shares[0], gather_warnings=workers > 1):
            if workers == 1:
                yield from map(run, wave, shares)
            else:
                with ThreadPoolExecutor(workers) as executor:
                    yield from executor.map(run, wave, shares)


def _waves(batches: Sequence[Sequence[Task]], budget: int) -> list[Sequence[Task]]:
    """Many tasks run on one thread each. Of few, those left over share out all the threads."""
    tasks = [task for batch in batches for task in batch]
    if len(tasks) >= TASKS_A_THREAD * budget:
        return [tasks]
    waves = []
    for batch in batches:
        even = len(batch) - len(batch) % budget
        waves += [batch[:even], batch[even:]]
    return [wave for wave in waves if wave]


@contextmanager
def _whole_process(
    blas: ThreadpoolController, threads: int, *, gather_warnings: bool
) -> Iterator[None]:
    """Set what all threads have in common. Only the main thread may, or they undo each other."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    with blas.limit(limits=threads):
        if not gather_warnings:
            yield
            return
        # scikit-learn rewrites the warning filters around each tree, so threads garble them,
        # and it then warns of that. Keep the user's filters out of reach, and apply them after.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
    for text, found in {str(found.message): found for found in caught}.items():
        if "sklearn.utils.parallel.delayed" not in text:
            warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)
