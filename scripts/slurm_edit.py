"""Edit a sharded mix on a Slurm cluster: one array task for each shard, then one task that merges.

Run it on a login node, in an environment that has `pip install -c constraints.txt ".[datatrove]"`:

    python scripts/slurm_edit.py /shared/dolci /shared/dolci.edited --partition cpu

To run it again after a failure, give the same arguments: finished shards are kept.
"""

import argparse
import sys
from pathlib import Path

from datatrove.executor import SlurmPipelineExecutor

from toolkit import Endpoint, open_mix
from toolkit.cluster.steps import EditShards, Merge


def build(arguments: list[str]) -> SlurmPipelineExecutor:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mix", help="a folder or glob of shards that every node can read, or a Hub data set")
    parser.add_argument("output", type=Path, help="the folder for the edited shards")
    parser.add_argument("--subset", help="the subset of a Hub data set or a folder")
    parser.add_argument("--split", help="the split of a Hub data set or a folder; default: train")
    parser.add_argument("--partition", required=True)
    parser.add_argument("--rewriter", metavar="MODEL", help="default: the rule editor")
    parser.add_argument("--base-url", metavar="URL", help="the rewriter's endpoint, as the nodes reach it")
    parser.add_argument(
        "--at-once", type=int, default=32, help="tasks at a time; each sends 8 requests at once"
    )
    given = parser.parse_args(arguments)

    rewriter = Endpoint(given.rewriter, given.base_url) if given.rewriter else None
    mix = open_mix(given.mix, subset=given.subset, split=given.split)
    step = EditShards(mix, given.output, rewriter=rewriter)  # ScanShards works the same way
    cluster = {"partition": given.partition, "time": "12:00:00", "venv_path": f"{sys.prefix}/bin/activate"}
    logs = f"{given.output}.logs"
    edit = SlurmPipelineExecutor(
        [step],
        tasks=len(step.job.mix.shards),
        workers=given.at_once,
        logging_dir=f"{logs}/edit",
        job_name="vea-edit",
        **cluster,
    )
    return SlurmPipelineExecutor(
        [Merge(step)], tasks=1, depends=edit, logging_dir=f"{logs}/merge", job_name="vea-merge", **cluster
    )


if __name__ == "__main__":
    build(sys.argv[1:]).run()
