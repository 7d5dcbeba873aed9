"""Runs cells on a Ray cluster, whose nodes share the study's folder."""

import os
from collections.abc import Sequence

from fl_lightning.core.errors import UserError
from fl_lightning.studies.sweep.cell_run import CellRun, Interrupted
from fl_lightning.studies.sweep.local import Outcomes


def _run(run: CellRun) -> str | None:
    return run()


def run_on_ray(runs: Sequence[CellRun], address: str, gpus: float | None) -> Outcomes:
    """Each run as it ends, and why it failed. By default a cell takes a GPU if the cluster has any.

    Ray calls a lost cell again, and it goes on from its checkpoint.
    """
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise UserError("--ray-address needs Ray: pip install 'fl_lightning[ray]'") from error
    try:
        ray.init(address, include_dashboard=False, logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise UserError(f"--ray-address: no Ray cluster answers at {address}") from error
    try:
        present = ray.cluster_resources().get("GPU", 0)
        task = ray.remote(
            num_gpus=min(1, present) if gpus is None else gpus,
            max_calls=0,  # with a GPU, Ray would start a process for each cell
            max_retries=3,
            retry_exceptions=[Interrupted],
        )(_run)
        waiting = {
            task.options(num_cpus=run.wanted.settings["threads"]).remote(run): run for run in runs
        }
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            try:
                failure = ray.get(done)
            except ray.exceptions.RayError as error:
                failure = str(error).strip().rpartition("\n")[2]
            yield waiting.pop(done), failure
    finally:
        ray.shutdown()
