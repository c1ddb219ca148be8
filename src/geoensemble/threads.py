"""How many threads a job may use."""

from numbers import Integral

from joblib import cpu_count

from geoensemble.errors import OptionError


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs` as scikit-learn does: None is one thread, -1 all cores, -2 all but one.

    Cores are counted within the container's quota and the process's affinity.
    """
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise OptionError(
            f"n_jobs={n_jobs!r} is not a number of threads. Give 1 or more, or -1 for all cores."
        )
    return int(n_jobs) if n_jobs > 0 else max(1, int(cpu_count()) + 1 + int(n_jobs))
