"""Jobs written by hand in RELION's and FREALIGN's layouts, so that a test can bend any part of them."""

import os
import time

import numpy as np

from tests.core.jumpers.histories import both_ways, chain, walk

LABELS = ("rlnImageName", "rlnClassNumber", "rlnLogLikeliContribution", "rlnComment")


def mixing_classes(n_iterations=12, n_particles=300, seed=0):
    """Classes for iterations 0 to `n_iterations`, in which 1 and 2 mix freely and 3 hardly."""
    matrix = chain(3, both_ways({(1, 2): 0.47, (1, 3): 0.02}))
    return np.vstack([np.zeros(n_particles, int), walk([matrix] * (n_iterations - 1), [1] * 3, n_particles, seed)])


def moves(classes, first=0):
    return {str(first + row): float(np.mean(classes[row] != classes[row - 1])) for row in range(1, len(classes))}


def write_settings(path, block, values, command=None):
    head = f"# RELION\n# {command}\n" if command else ""
    path.write_text(
        f"{head}\ndata_{block}\n\n" + "".join(f"_{label} {value}\n" for label, value in values.items()) + " \n"
    )


def write_iteration(root, number, classes, *, likelihood=None, rows=None, labels=LABELS, columns=(), **settings):
    """`settings` are optimiser labels, `command` or `n_classes`. `rows` reorders; `columns` adds or replaces."""
    n = len(classes)
    likelihood = 1000 + np.random.default_rng(number).normal(size=n) if likelihood is None else likelihood
    table = {
        "rlnImageName": [f"{row + 1}@a.mrcs" for row in range(n)],
        "rlnClassNumber": classes,
        "rlnLogLikeliContribution": [f"{value:.6f}" for value in likelihood],
        "rlnComment": [f"row{row:04d}" for row in range(n)],
        **dict(columns),
    }
    labels = [*labels, *(label for label in dict(columns) if label not in labels)]
    lines = [" ".join(str(table[label][row]) for label in labels) for row in (range(n) if rows is None else rows)]
    stem = f"{root.name}_it{number:03d}"
    root.parent.mkdir(parents=True, exist_ok=True)
    model = {"rlnNrClasses": settings.pop("n_classes", 3), "rlnCurrentImageSize": 64}
    command = settings.pop("command", None)
    optimiser = {"rlnCurrentIteration": number, **settings}
    write_settings(root.with_name(f"{stem}_optimiser.star"), "optimiser_general", optimiser, command)
    write_settings(root.with_name(f"{stem}_model.star"), "model_general", model)
    head = "data_optics\nloop_\n_rlnOpticsGroup\n1\n \ndata_particles\nloop_\n" + "".join(f"_{x}\n" for x in labels)
    path = root.with_name(f"{stem}_data.star")
    path.write_text(head + "\n".join(lines) + "\n \n")
    return path


def write_job(root, classes, first=0, **settings):
    for number, row in enumerate(classes, first):
        write_iteration(root, number, row, **settings)
    return root.parent


def remove(folder, pattern):
    for path in folder.glob(pattern):
        path.unlink()


def make_older(folder, seconds=3600):
    """As if the files had been written one after another, that long ago."""
    for delay, path in enumerate(sorted(folder.iterdir())):
        os.utime(path, (time.time() - seconds + delay,) * 2)


def write_cycle(folder, cycle, classes, cistem=False, used=None):
    """One parameter file a class. PSI holds the class, so that a row shows which file it came from."""
    for number in (1, 2, 3):
        rows = [(row, 80.0 if k == number else 10.0, -5000 - 3 * (k != number)) for row, k in enumerate(classes, 1)]
        if cistem:
            head = "data_\nloop_\n_cisTEMPositionInStack #1\n_cisTEMOccupancy #2\n_cisTEMLogP #3\n"
            head += "_cisTEMImageActivity #4\n"
            flags = np.where(np.ones(len(rows)) if used is None else used, 1, -1)
            body = "".join(" ".join(map(str, [*row, flag])) + "\n" for row, flag in zip(rows, flags))
            (folder / f"output_par_{cycle}_{number}.star").write_text(head + body)
            continue
        head = "C           PSI   THETA     PHI       SHX       SHY     MAG  FILM      DF1      DF2  ANGAST     OCC"
        lines = [
            f"{row:7d}{number:8.2f}{90:8.2f}{10:8.2f}{0:10.2f}{0:10.2f}{50000:8d}{1:6d}{2e4:9.1f}{2e4:9.1f}{0:8.2f}"
            f"{occupancy:8.2f}{log_p:10d}{1:11.4f}{20:8.2f}{0:8.2f}\n"
            for row, occupancy, log_p in rows
        ]
        text = f"{head}      LogP      SIGMA   SCORE  CHANGE\n{''.join(lines)}C  Total particles included\n"
        (folder / f"ribo_{cycle}_r{number}.par").write_text(text)
